/* A kernel and the functions that it calls, decoded for the interpreter. */
#pragma once

#include "base.h"

typedef struct Warp Warp;
typedef struct Instr Instr;
typedef struct Module Module;
typedef struct Symbol Symbol;

/* A slot is 32 bits for each lane. A wider register takes consecutive slots, low word first; a narrower one leaves
 * the upper bits undefined; a predicate is bit 0. Constants and special registers live in slots too. */
typedef uint32_t Slot;
enum {
    SLOT_ZERO = 0,         /* 64 bits of 0: what an absent operand reads */
    SLOT_ONES = 2,         /* 64 bits of 1: the member mask of a whole warp */
    SLOT_SINK = 4,         /* the destination `_` */
    SLOT_DYNAMIC_BASE = 8, /* where dynamic shared memory starts */
    SLOT_SCRATCH = 10,     /* two for each operand of a warp instruction whose lanes meet from different places */
    SLOT_FIRST_FREE = 26,
};

// clang-format off
typedef enum {
  NO_TYPE, PRED, B8, B16, B32, B64, B128, U8, U16, U32, U64, S8, S16, S32, S64, U16X2, S16X2,
  F16, BF16, F32, F64, TF32, E4M3, E5M2, F16X2, BF16X2, E4M3X2, E5M2X2, TYPE_COUNT
} Type;
// clang-format on

typedef struct {
    const char *name;
    uint8_t bits;
    bool is_signed, is_float;
    Type element; /* of a packed pair */
} TypeInfo;
extern const TypeInfo types[TYPE_COUNT];

typedef enum { GENERIC, GLOBAL, SHARED, LOCAL, CONSTANT, PARAM } Space;
typedef enum { UNORDERED_ACCESS, VOLATILE_ACCESS, RELAXED_ACCESS, ACQUIRING_ACCESS, RELEASING_ACCESS } Ordering;
typedef enum { NEAREST, TO_ZERO, DOWN, UP, NEAREST_AWAY } Rounding;

typedef enum {
    REGISTER,
    IMMEDIATE, /* in `slot`, and in `offset` */
    VARIABLE,  /* its address is slot + offset */
    ADDRESS,   /* [slot + offset, items...] */
    VECTOR,    /* {items}, (items) or first|second */
    LABEL,
    FUNCTION, /* `offset` is its Symbol */
    CLOCK,
} OperandKind;

typedef struct Operand {
    OperandKind kind : 8;
    Space space : 8; /* of the variable that is named, if any */
    uint8_t words;   /* slots in the register */
    bool negated : 1, is_predicate : 1;
    Slot slot;
    uint32_t count; /* items, or the bytes in a variable */
    int64_t offset;
    struct Operand *items;
} Operand;

/* What the lanes that ran an instruction do next. */
typedef enum {
    NEXT,
    JUMP,    /* to `target` */
    BLOCKED, /* let others run, then try this instruction again */
    MOVED,   /* the handler has set each lane's pc, or ended the lane */
} Flow;

/* `lanes` are those that are at the instruction and whose guard is true; never none. */
typedef Flow Handler(Warp *warp, const Instr *in, uint32_t lanes);

enum { FAST_OPERANDS = 6 };
struct Instr {
    Handler *run;
    Slot slot[FAST_OPERANDS]; /* of the first operands */
    Slot guard;               /* 0 if there is none */
    Slot members;             /* if set, the lanes of this mask meet before `run`; SLOT_ONES is the whole warp */
    uint64_t executed, conflicts;
    bool guard_negated, ftz, saturate;
    bool in_library; /* of CUB or Thrust */
    bool is_pure, is_load, is_branch;
    bool aligned; /* its lanes must all be at this very instruction */
    Type type : 8, source_type : 8;
    Space space : 8;
    Rounding rounding : 8;
    uint8_t count;        /* of operands */
    uint8_t outputs;      /* leading operands that are written; set along with `members` */
    uint32_t mode, flags; /* the opcode's own */
    uint32_t used_bytes;  /* the bytes of a load that matter */
    uint32_t target;
    uint32_t location;
    Operand *operands;
    Handler *inner;    /* what `run` wraps, if anything */
    Handler *watched;  /* the real `run` of one that can meet a register of wgmma */
    const void *extra; /* the opcode's own */
};

typedef struct {
    uint32_t file, line, column;
    uint32_t inlined_at; /* another location; 0 is none */
} Location;

typedef struct {
    uint32_t offset, bytes;
} Extent;
typedef LIST(Extent) Extents;

/* The part of reserved shared memory in which cooperative groups of several warps meet. It starts as zeros. */
enum { GROUP_SCRATCH = 64, GROUP_SCRATCH_BYTES = 288 };

typedef struct {
    const Symbol *symbol;
    uint32_t start;
    Slot frame, end_slot; /* its registers begin with `frame`, the local address of its variables */
    uint32_t frame_bytes;
    Extents params, results;
} Function;

typedef struct {
    Slot slot;
    uint64_t value; /* or the number of a special register */
} Preset;

typedef struct {
    uint32_t all, stored; /* how often the text names a register, and how often as the data of a store */
} Mentions;

typedef struct {
    const char *name;
    Module *module;
    LIST(Instr) code;
    LIST(Function) functions; /* the kernel comes first */
    LIST(Location) locations;
    LIST(Preset) constants, specials;
    uint32_t batched_constants;
    Slot next_constant;
    LIST(Mentions) mentions; /* of each slot */
    Extents shared;
    uint32_t shared_bytes; /* static, as hardware would count it */
    uint32_t shared_end, dynamic_align, dynamic_base;
    bool uses_group_scratch;
    uint32_t param_bytes;
    uint32_t max_threads, required_block[3], min_blocks, max_registers;
    bool registers_watched;
} Program;

Program *program_parse(Module *module, const Symbol *kernel);
Slot new_slots(Program *program, uint32_t count);
/* Queues a function to be read after the kernel. */
void link_function(Program *program, const Symbol *symbol);

/* Whether anything reads what was put in this register. */
static inline bool is_used(const Program *program, Slot slot) { return program->mentions.items[slot].all > 1; }
static inline bool is_only_stored(const Program *program, Slot slot) {
    return program->mentions.items[slot].all == 1 + program->mentions.items[slot].stored;
}
