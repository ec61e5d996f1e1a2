#include <ctype.h>

#include "machine/machine.h"
#include "ptx/parser.h"

Slot new_slots(Program *program, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) (void)APPEND(program->mentions);
    return program->mentions.count - count;
}

Slot constant_slot(Program *program, uint64_t value) {
    for (uint32_t i = 0; i < program->constants.count; i++)
        if (program->constants.items[i].value == value) return program->constants.items[i].slot;
    /* Constants lie together, so that a warp touches no pages for the registers of code that it never runs. */
    enum { BATCH = 32 };
    if (program->batched_constants++ % BATCH == 0) program->next_constant = new_slots(program, 2 * BATCH);
    const Slot slot = program->next_constant;
    program->next_constant += 2;
    *APPEND(program->constants) = (Preset){slot, value};
    return slot;
}

Operand place_shared(Program *program, const Declaration *declared) {
    Operand variable = {.kind = VARIABLE, .space = SHARED, .words = 2};
    if (!declared->bytes) {
        program->dynamic_align = MAX(program->dynamic_align, declared->align);
        variable.slot = SLOT_DYNAMIC_BASE;
        return variable;
    }
    Extent extent = {(uint32_t)round_up(program->shared_end, declared->align), (uint32_t)declared->bytes};
    *APPEND(program->shared) = extent;
    program->shared_end = extent.offset + extent.bytes + (program->shared.count <= WIDE_GAPS ? WIDE_GAP : NARROW_GAP);
    program->shared_bytes = (uint32_t)round_up(program->shared_bytes, declared->align) + extent.bytes;
    variable.offset = extent.offset;
    return variable;
}

void link_function(Program *program, const Symbol *symbol) {
    for (uint32_t i = 0; i < program->functions.count; i++)
        if (program->functions.items[i].symbol == symbol) return;
    if (!symbol->is_extern) APPEND(program->functions)->symbol = symbol;
}

/* Which of the registers that `name` declares is meant, or -1. */
static long register_number(const Name *name, Text word) {
    if (word.length < name->name.length || memcmp(word.start, name->name.start, name->name.length) != 0) return -1;
    Text rest = {word.start + name->name.length, word.length - name->name.length};
    if (!name->numbered) return name->count > 1 ? text_choice(rest, ".x|.y|.z|.w") : rest.length ? -1 : 0;
    long number = 0;
    for (uint32_t i = 0; i < rest.length; i++) {
        if (!isdigit((unsigned char)rest.start[i])) return -1;
        number = 10 * number + rest.start[i] - '0';
    }
    return rest.length && number < name->count ? number : -1;
}

static Operand use_register(Program *program, const Name *name, long number) {
    Slot *slot = &name->slots[number];
    if (!*slot) *slot = new_slots(program, name->words);
    program->mentions.items[*slot].all++;
    return (Operand){.kind = REGISTER, .slot = *slot, .words = name->words, .is_predicate = name->is_predicate};
}

static bool find_in_scope(Parser *parser, Text word, Operand *found) {
    for (uint32_t i = parser->names.count; i-- > 0;) {
        const Name *name = &parser->names.items[i];
        long number = register_number(name, word);
        if (number < 0) continue;
        *found = name->slots ? use_register(parser->program, name, number) : name->variable;
        return true;
    }
    return false;
}

static bool find_special(Program *program, Text word, Operand *found) {
    if (text_choice(word, "%clock|%clock64|%globaltimer|%globaltimer_lo") >= 0) {
        *found = (Operand){.kind = CLOCK};
        return true;
    }
    if (text_is(word, "%reserved_smem_offset_1")) {
        program->uses_group_scratch = true;
        *found = (Operand){.kind = REGISTER, .slot = constant_slot(program, GROUP_SCRATCH), .words = 1};
        return true;
    }
    int number = text_choice(word, special_registers);
    if (number < 0) return false;
    uint32_t i = 0;
    while (i < program->specials.count && program->specials.items[i].value != (uint64_t)number) i++;
    if (i == program->specials.count) *APPEND(program->specials) = (Preset){new_slots(program, 2), number};
    *found = (Operand){.kind = REGISTER, .slot = program->specials.items[i].slot, .words = 1};
    return true;
}

static Operand module_shared(Parser *parser, const Symbol *symbol) {
    for (uint32_t i = 0; i < parser->module_shared.count; i++)
        if (same_text(parser->module_shared.items[i].name, symbol->declared.name))
            return parser->module_shared.items[i].variable;
    Name name = {.name = symbol->declared.name, .variable = place_shared(parser->program, &symbol->declared)};
    *APPEND(parser->module_shared) = name;
    return name.variable;
}

static Operand parse_name(Parser *parser) {
    Program *program = parser->program;
    Text word = next_token(&parser->lexer);
    Operand found = {.kind = REGISTER, .slot = SLOT_SINK, .words = 1};
    if (text_is(word, "_") || find_in_scope(parser, word, &found) || find_special(program, word, &found)) return found;
    Symbol *symbol = module_find(program->module, word);
    if (!symbol) {
        *APPEND(parser->jumps) = (Label){word, parser->scope, program->code.count};
        return (Operand){.kind = LABEL};
    }
    if (symbol->space == SHARED) return module_shared(parser, symbol);
    if (symbol->is_function) link_function(program, symbol);
    return (Operand){.kind = symbol->is_function ? FUNCTION : VARIABLE,
                     .space = symbol->space,
                     .words = 2,
                     .offset = (int64_t)symbol_address(program->module, symbol)};
}

static void parse_items(Parser *parser, Operand *outer, Type literal, const char *closer) {
    LIST(Operand) items = {0};
    while (!accept(&parser->lexer, closer)) {
        accept(&parser->lexer, ",");
        Operand item = parse_operand(parser, literal);
        *APPEND(items) = item;
    }
    outer->items = items.items;
    outer->count = items.count;
}

static Operand parse_scalar(Parser *parser, Type literal) {
    Lexer *lexer = &parser->lexer;
    if (at_number(lexer) || text_is(lexer->token, "(")) {
        uint64_t value = parse_number(lexer, literal);
        return (Operand){
            .kind = IMMEDIATE, .slot = constant_slot(parser->program, value), .words = 2, .offset = (int64_t)value};
    }
    bool negated = accept(lexer, "!");
    Operand operand = parse_name(parser);
    operand.negated = negated;
    if (accept(lexer, "+") || text_is(lexer->token, "-")) operand.offset += (int64_t)parse_number(lexer, S64);
    return operand;
}

/* A bracket opens the arguments of a call, unless it opens a constant expression. */
static bool at_arguments(Lexer lexer) { return accept(&lexer, "(") && !at_number(&lexer) && *lexer.token.start != '('; }

Operand parse_operand(Parser *parser, Type literal) {
    Lexer *lexer = &parser->lexer;
    Operand operand = {.kind = VECTOR};
    if (accept(lexer, "[")) {
        operand = parse_scalar(parser, U64);
        if (operand.kind == IMMEDIATE) operand.slot = SLOT_ZERO;
        operand.kind = ADDRESS;
        parse_items(parser, &operand, literal, "]");
    } else if (accept(lexer, "{")) {
        parse_items(parser, &operand, literal, "}");
    } else if (at_arguments(*lexer)) {
        next_token(lexer);
        parse_items(parser, &operand, literal, ")");
    } else {
        operand = parse_scalar(parser, literal);
        if (!accept(lexer, "|")) return operand;
        Operand pair[] = {operand, parse_scalar(parser, literal)};
        operand = (Operand){.kind = VECTOR, .count = 2, .items = duplicate(pair, sizeof pair)};
    }
    if (operand.kind == VECTOR && operand.count) operand.slot = operand.items[0].slot;
    return operand;
}
