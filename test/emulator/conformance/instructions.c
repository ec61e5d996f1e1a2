/* Holds each line of instructions.def to its definition in C, on edge values and random ones. */
#include "kernels.h"
#include "mismatch.h"
#include "support/memory.h"
#include "support/random.h"

#include <float.h>
#include <string.h>

enum { SAMPLES = 4096 };

static double value(number_type type, uint64_t bits) { return number_load(type, &bits, 0); }
static double single(uint32_t bits) {
    return (union {
               uint32_t bits;
               float value;
           }){bits}
        .value;
}
static double real(uint64_t bits) {
    return (union {
               uint64_t bits;
               double value;
           }){bits}
        .value;
}
static double flush(double x) { return fabs(x) < FLT_MIN ? copysign(0, x) : x; }
static double round_up(double x) { return (float)x < x ? nextafterf((float)x, INFINITY) : (float)x; }
static double greatest(double f, double g) { return f == g ? (signbit(f) ? g : f) : isnan(g) || f > g ? f : g; }
static int64_t clamp(double x, double least, double most) { return isnan(x) ? 0 : (int64_t)fmin(fmax(x, least), most); }
static uint32_t ones(uint32_t count) { return count < 32 ? (1U << count) - 1 : ~0U; }

/* An addend too small for a double to keep still breaks a tie. */
static double fused(double f, double g, double h) {
    return h != 0 && isfinite(f * g) && f * g + h == f * g ? nextafter(f * g, h * INFINITY) : f * g + h;
}

static uint32_t dot_of_bytes(uint32_t a, uint32_t b) {
    uint32_t sum = 0;
    for (int shift = 0; shift < 32; shift += 8) sum += (uint8_t)(a >> shift) * (int8_t)(b >> shift);
    return sum;
}

static uint32_t permuted(uint64_t bytes, uint32_t selectors) {
    uint32_t result = 0;
    for (int i = 0; i < 4; i++, selectors >>= 4) {
        const int8_t byte = (int8_t)(bytes >> selectors % 8 * 8);
        result |= (uint32_t)(uint8_t)(selectors & 8 ? byte >> 7 : byte) << 8 * i;
    }
    return result;
}

static uint32_t lanes_below(const sources *warp, uint64_t limit) {
    uint32_t lanes = 0;
    for (int lane = 0; lane < 32; lane++) lanes |= (uint32_t)((uint32_t)warp[lane].a < limit) << lane;
    return lanes;
}

static uint32_t sum_of_lanes(const sources *warp) {
    uint32_t sum = 0;
    for (int lane = 0; lane < 32; lane++) sum += (uint32_t)warp[lane].a;
    return sum;
}

static uint64_t random_source(void) {
    static const uint64_t edges[] = {
        0,          1,          ~0ULL,      INT64_MAX,  1ULL << 63,         INT32_MAX,         1U << 31,   0x7F800000,
        0xFF800000, 0x7F7FFFFF, 0x800000,   0x7FFFFF,   0x3F000000,         0x3F800000,        0xC0200000, 0x4F000000,
        0x7C007C00, 0x80008000, 0x7F807F80, 0x7BFF7BFF, 0x3FF0000000000000, 0x7FF0000000000000};
    uint64_t bits = random_bits();
    switch (random_between(0, 4)) {
    case 0: return RANDOM_CHOICE(edges);
    case 1: return random_between(0, 70);
    case 2: number_store(F32, &bits, 0, 3 * random_normal()); break;
    case 3: memcpy(&bits, &(double){100 * random_normal()}, sizeof bits); break;
    }
    return bits;
}

static bool same_real(number_type type, uint64_t bits, double want) {
    const double got = value(type, bits), rounded = number_round(type, want);
    return isnan(want) ? isnan(got) : got == rounded && !signbit(got) == !signbit(want);
}

/* Approximations are held to what the ISA promises, where it promises most. */
static bool close_enough(uint64_t bits, double f, double want) {
    return !(f > 0.25 && f < 3) || is_close(value(F32, bits), want, 0x1p-20 * fmax(fabs(want), 1));
}

#define of(other) ((uint32_t)warp[other].a)
#define CHECK(type, ptx, verdict)                                                                                      \
    case __LINE__: {                                                                                                   \
        __attribute__((unused)) const double f = value(type, A), g = value(type, B), h = value(type, C);               \
        return verdict ? NULL : ptx;                                                                                   \
    }
#define EXACT(ptx, expected) CHECK(F32, ptx, got == (uint64_t)(expected))
#define REAL(type, ptx, expected) CHECK(type, ptx, same_real(type, got, expected))
#define CLOSE(ptx, expected) CHECK(F32, ptx, close_enough(got, f, expected))
#define FOR_SM_90

/* The line's PTX if the result is wrong, and otherwise null. */
static const char *mistaken(int line, const sources *warp, uint32_t lane, uint64_t got) {
    const uint64_t A = warp[lane].a, B = warp[lane].b, C = warp[lane].c;
    const uint32_t a = (uint32_t)A, b = (uint32_t)B, c = (uint32_t)C, x = a & 0xFFFF, y = b & 0xFFFF;
    const int64_t sA = (int64_t)A, sB = (int64_t)B;
    const int32_t sa = (int32_t)a, sb = (int32_t)b;
    switch (line) {
#include "instructions.def"
    }
    return "no instruction";
}

#undef CHECK
#define CHECK(type, ptx, verdict) __LINE__,
static const int lines_for_sm_90[] = {
#include "instructions.def"
};
#undef FOR_SM_90
static const int lines_for_sm_80[] = {
#include "instructions.def"
};

Test(instructions, agree_with_their_definitions) {
    static sources in[SAMPLES];
    random_seed(1);
    for (int i = 0; i < SAMPLES; i++) in[i] = (sources){random_source(), random_source(), random_source()};
    const sources *on_device = to_device(in, sizeof in);
    const int count = compiled_architecture() >= 90 ? COUNT(lines_for_sm_90) : COUNT(lines_for_sm_80);
    for (const int *line = lines_for_sm_90; line < lines_for_sm_90 + count; line++) {
        uint64_t *out = device_poisoned(SAMPLES * sizeof *out);
        expect_ok(run_instruction(*line, on_device, out, SAMPLES));
        const uint64_t *got = to_host(out, SAMPLES * sizeof *out);
        int wrong = 0;
        for (int i = 0; i < SAMPLES; i++) {
            const char *ptx = mistaken(*line, &in[i / 32 * 32], i % 32, got[i]);
            if (ptx) MISMATCH(wrong, "%s gave %#lx from %#lx, %#lx and %#lx", ptx, got[i], in[i].a, in[i].b, in[i].c);
        }
        END_MISMATCHES(wrong, SAMPLES);
    }
}
