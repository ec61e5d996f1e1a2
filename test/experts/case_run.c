#include "experts/case.h"
#include "instances/experts.h"
#include "support/capture.h"
#include "support/memory.h"

bool chip_has_fp8(void) {
    int major = 0, minor = 0;
    expect_cuda(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0));
    expect_cuda(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, 0));
    return 10 * major + minor >= 89;
}

/* Rows on the device. Only they and the first bytes of each gap are ever touched, so gaps cost nothing. */
typedef struct matrix {
    char *device;
    int64_t rows;
    size_t row_bytes, gap_bytes;
} matrix;

static matrix new_byte_matrix(int64_t rows, size_t row_bytes, size_t gap_bytes) {
    return (matrix){device_unwritten(rows * (row_bytes + gap_bytes) - gap_bytes), rows, row_bytes, gap_bytes};
}

static matrix new_matrix(number_type type, int64_t rows, int64_t width, int64_t gap) {
    return new_byte_matrix(rows, width * number_size(type), gap * number_size(type));
}

/* Rows start on 16 bytes. */
static int64_t padded_gap(number_type type, int64_t width, int64_t gap) {
    return gap + (type == E4M3 ? width % 16 : 0);
}

static char *matrix_row(matrix m, int64_t row) { return m.device + (size_t)row * (m.row_bytes + m.gap_bytes); }

static size_t guard_bytes(matrix m, int64_t row) { return row + 1 < m.rows ? moe_min((int64_t)m.gap_bytes, 64) : 0; }

static void write_rows(matrix m, const void *host, int64_t first, int64_t count) {
    const int64_t together = m.gap_bytes ? 1 : count;
    for (int64_t row = first; row < first + count; row += together)
        overwrite_device(matrix_row(m, row), (const char *)host + row * m.row_bytes, together * m.row_bytes);
}

static matrix poisoned(matrix m) {
    for (int64_t row = 0; row < m.rows; row++)
        expect_cuda(cudaMemset(matrix_row(m, row), POISON, m.row_bytes + guard_bytes(m, row)));
    return m;
}

static void *read_rows(matrix m) {
    if (!m.device) return NULL;
    if (!m.gap_bytes) return to_host(m.device, m.rows * m.row_bytes);
    char *rows = host_zeros(m.rows * m.row_bytes);
    const void *guard = host_filled(guard_bytes(m, 0), POISON);
    for (int64_t row = 0; row < m.rows; row++) {
        const char *gap_after = (char *)to_host(matrix_row(m, row), m.row_bytes + guard_bytes(m, row)) + m.row_bytes;
        memcpy(rows + row * m.row_bytes, gap_after - m.row_bytes, m.row_bytes);
        expect_same_bytes(gap_after, guard, guard_bytes(m, row));
    }
    return rows;
}

static void *words_to_device(const void *host, int64_t words) { return host ? to_device(host, 4 * words) : NULL; }
static int64_t stride_of(int64_t width, int64_t gap) { return gap ? width + gap : 0; }
static int64_t blocks_in(int width) { return moe_ceil_div(width, MOE_SCALE_BLOCK); }

/* The host's weights have no gaps but their rows' padding, as the case's may be too large to fill. */
static moe_expert_weights device_weights(const experts_case *c, const moe_expert_weights *host) {
    const weights_shape shape = case_shape(c);
    moe_expert_weights device = weights_to_device(host, shape);
    if (!c->weight_row_gap && !c->expert_gap) return device;
    const weights_layout layout = weights_layout_of(host, shape);
    const int bits = layout.bits;
    device.row_stride = layout.row_stride + c->weight_row_gap;
    device.expert_stride = shape.out * device.row_stride + c->expert_gap;
    const matrix experts =
        new_byte_matrix(c->experts, shape.out * device.row_stride * bits / 8, c->expert_gap * bits / 8);
    for (int64_t row = 0; row < (int64_t)c->experts * shape.out; row++)
        overwrite_device(matrix_row(experts, row / shape.out) + row % shape.out * device.row_stride * bits / 8,
                         (const char *)host->data + row * layout.row_stride * bits / 8, (size_t)shape.in * bits / 8);
    device.data = experts.device;
    return device;
}

static void *device_input(const moe_up_params *p, const void *host, number_type type, int64_t width, int64_t gap) {
    if (!host) return NULL;
    const matrix m = new_matrix(type, p->row_to_token ? p->tokens : p->rows, width, gap);
    if (p->row_to_token) write_rows(m, host, 0, p->tokens);
    for (int e = 0; e < p->experts && !p->row_to_token; e++) {
        const reference_rows rows = reference_expert_rows(p, e);
        write_rows(m, host, rows.first, rows.count);
    }
    return m.device;
}

static moe_up_params device_operands(const experts_case *c, const moe_up_params *host) {
    moe_up_params p = *host;
    p.offsets = words_to_device(host->offsets, p.experts + 1);
    p.counts = words_to_device(host->counts, p.experts);
    p.weights = device_weights(c, &host->weights);
    const int64_t in_gap = padded_gap(case_in_type(c), p.hidden, c->in_gap);
    p.in = device_input(host, host->in, case_in_type(c), p.hidden, in_gap);
    p.in_stride = stride_of(p.hidden, in_gap);
    p.tile_counter = c->claims ? device_filled(sizeof(uint32_t), 0) : NULL;
    p.in_scales = device_input(host, host->in_scales, F32, blocks_in(p.hidden), 0);
    p.row_to_token = words_to_device(host->row_to_token, p.rows);
    p.factors = words_to_device(host->factors, host->row_to_slot ? p.slots : p.rows);
    p.row_to_slot = words_to_device(host->row_to_slot, p.rows);
    return p;
}

static moe_status call(const experts_case *c, const moe_up_params *p, moe_launch launch) {
    if (c->up) return c->up(p, launch);
    const experts_instance instance = experts_instance_for(moe_format_of(&p->weights), c->f16);
    if (c->scaled_f16) return instance.scaled(p, !c->down, launch);
    if (!c->down) return instance.up(p, launch);
    const moe_down_params down = {.experts = p->experts,
                                  .hidden = p->intermediate,
                                  .intermediate = p->hidden,
                                  .rows = p->rows,
                                  .offsets = p->offsets,
                                  .counts = p->counts,
                                  .weights = p->weights,
                                  .in = p->in,
                                  .in_stride = p->in_stride,
                                  .in_scales = p->in_scales,
                                  .out = p->out,
                                  .out_stride = p->out_stride,
                                  .batch_invariant = p->batch_invariant,
                                  .tile_counter = p->tile_counter};
    return instance.down(&down, launch);
}

experts_result run_operands(const experts_operands *operands) {
    const experts_case *c = &operands->is;
    moe_up_params p = device_operands(c, &operands->host);
    const int64_t projected = moe_activation_inputs(p.activation, p.intermediate);
    const int64_t out_gap = padded_gap(case_out_type(c), p.intermediate, c->out_gap);
    const matrix none = {0}, out = poisoned(new_matrix(case_out_type(c), p.rows, p.intermediate, out_gap));
    const matrix scales =
        case_has_out_scales(c) ? poisoned(new_matrix(F32, p.rows, blocks_in(p.intermediate), 0)) : none;
    const matrix pre = c->pre_activation ? poisoned(new_matrix(case_type(c), p.rows, projected, c->out_gap)) : none;
    p.out = out.device;
    p.out_stride = stride_of(p.intermediate, out_gap);
    p.out_scales = (float *)scales.device;
    p.pre_activation = pre.device;
    p.pre_activation_stride = stride_of(projected, c->out_gap);

    const moe_launch launch = begin_capture(c->launch_flags);
    const moe_status status = call(c, &p, launch);
    const capture captured = end_capture(launch);
    if (c->precision >= FP8_IN && !chip_has_fp8()) {
        expect(status == MOE_EXPERTS_NO_FP8 && captured.launches == 0, "FP8 was not refused: status %d", status);
        return (experts_result){.refused = true};
    }
    expect_ok(status);
    expect(captured.launches == 1, "%d launches", captured.launches);
    const int blocks = blocks_launched(&captured, c->kernel);
    expect(blocks > 0, "expected %s, but %s was launched", c->kernel, captured.kernels[0].name);
    replay(&captured);
    if (c->claims) expect(*(uint32_t *)to_host(p.tile_counter, sizeof(uint32_t)) == 0, "the tile counter is not 0");
    return (experts_result){false, blocks, read_rows(out), read_rows(pre), read_rows(scales)};
}
