#include "plan/outputs.h"

#include "reference/plan.h"
#include "support/expect.h"
#include "support/memory.h"
#include "support/random.h"

enum { OUTPUT_COUNT = 15, NEVER_RIGHT = 0xAB };

typedef struct output {
    const char *name;
    size_t offset;
    int64_t words;
} output;

static output output_of(const moe_plan_params *p, int index) {
    const int64_t rows = reference_plan_rows(p), experts = p->experts;
#define OUTPUT(field, words)                                                                                           \
    {                                                                                                                  \
        #field, offsetof(moe_plan_params, field), words                                                                \
    }
    const output outputs[OUTPUT_COUNT] = {
        OUTPUT(counts, experts),
        OUTPUT(offsets, experts + 1),
        OUTPUT(slot_to_row, reference_plan_slots(p)),
        OUTPUT(row_to_slot, rows),
        OUTPUT(row_to_token, rows),
        OUTPUT(row_to_expert, rows),
        OUTPUT(ends, experts),
        OUTPUT(row_id_map, 2 * experts * p->tokens),
        OUTPUT(packed_row_id_map, p->mask ? p->tokens * (2 * experts + 1) : 0),
        OUTPUT(sorted_token_ids, rows),
        OUTPUT(expert_ids, moe_ceil_div(rows, moe_max(p->alignment, 1))),
        OUTPUT(num_tokens_post_padded, 1),
        OUTPUT(up_problem_sizes, 3 * experts),
        OUTPUT(down_problem_sizes, 3 * experts),
        OUTPUT(tile_counter, 1),
    };
    return outputs[index];
}

static void **field_of(const moe_plan_params *p, output chosen) { return (void **)((char *)p + chosen.offset); }

void add_plan_outputs(moe_plan_params *p, const moe_plan_params *shape, int chosen) {
    p->hidden = 7168, p->intermediate = 2048;
    for (int i = 0; i < OUTPUT_COUNT; i++) {
        const output next = output_of(shape, i);
        if (chosen >> i & 1 && next.words) *field_of(p, next) = device_filled(4 * next.words, NEVER_RIGHT);
    }
}

void expect_reference_plan(const moe_plan_params *device, moe_plan_params host, size_t id_size) {
    for (int i = 0; i < OUTPUT_COUNT; i++) {
        const output next = output_of(&host, i);
        *field_of(&host, next) = *field_of(device, next) ? host_zeros(4 * next.words) : NULL;
    }
    expect(moe_plan_rows(&host) == reference_plan_rows(&host), "moe_plan_rows() is %ld", moe_plan_rows(&host));
    reference_plan(&host, id_size);
    for (int i = 0; i < OUTPUT_COUNT; i++) {
        const output next = output_of(&host, i);
        const int32_t *want = *field_of(&host, next);
        const int32_t *got = want ? to_host(*field_of(device, next), 4 * next.words) : NULL;
        for (int64_t word = 0; want && word < next.words; word++)
            expect(got[word] == want[word], "word %ld of %s is %d, not %d", word, next.name, got[word], want[word]);
    }
}

void choose_plan_layout(moe_plan_params *p) {
    static const int alignments[] = {0, 0, 1, 2, 3, 4, 16, 48};
    const int share = (int)moe_min(moe_plan_slots(p) / p->experts, p->tokens) + 1;
    p->alignment = p->experts > 300 ? random_between(0, 2) : RANDOM_CHOICE(alignments);
    p->capacity = one_in(3) ? random_between(1, 2 * share) : 0;
    p->masked = p->capacity && one_in(2);
    if (p->masked) p->capacity = (int)moe_round_up(p->capacity, moe_max(p->alignment, 1));
    p->rows = one_in(4) ? random_between(1, (int)moe_plan_row_bound(p) + 40) : 0;
    p->ungated = one_in(4), p->omit_skipped = one_in(4);
}
