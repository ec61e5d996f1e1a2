/* The manual's recipes for other libraries' GEMMs, in buffers of exactly the lengths that those libraries allocate. */
#include "plan/case.h"

static int vllm_length(int slots, int experts, int block) {
    return slots < experts ? slots * block : slots + experts * (block - 1);
}

/* It counts the id -1 as one more expert. */
static int sglang_length(int slots, int experts, int block) { return vllm_length(slots, experts + 1, block); }

/* Walks the blocks as their GEMM does. Each slot's output row must be written once: by its expert, or with zeros. */
static void check_blocks(int tokens, int experts, int block, int length, routing kind, bool omit_skipped) {
    moe_plan_params host = {.tokens = tokens, .experts = experts, .top_k = 8, .alignment = block, .rows = length};
    const int slots = tokens * host.top_k;
    const int32_t *ids = host.ids = random_ids(slots, experts, I32, kind);
    host.omit_skipped = omit_skipped;
    moe_plan_params p = plan_on_device(host, I32, 0);
    const size_t blocks = moe_ceil_div(length, block);
    p.sorted_token_ids = device_poisoned(length * sizeof(int32_t));
    p.expert_ids = device_poisoned(blocks * sizeof(int32_t));
    p.num_tokens_post_padded = device_poisoned(sizeof(int32_t));
    expect_ok(plan_i32(&p, default_launch));

    const int32_t *sorted = to_host(p.sorted_token_ids, length * sizeof(int32_t));
    const int32_t *block_experts = to_host(p.expert_ids, blocks * sizeof(int32_t));
    const int32_t used = *(int32_t *)to_host(p.num_tokens_post_padded, sizeof(int32_t));
    cr_assert(used % block == 0 && used <= length, "%d of %d entries", used, length);
    int *writes = host_zeros(slots * sizeof(int));
    for (int row = 0; row < used; row++) {
        const int slot = sorted[row];
        if (slot == slots) continue;
        cr_assert(slot >= 0 && slot < slots);
        cr_assert_eq(block_experts[row / block], ids[slot] >= 0 && ids[slot] < experts ? ids[slot] : -1);
        writes[slot]++;
    }
    for (int slot = 0; slot < slots; slot++) {
        const bool skipped = ids[slot] < 0 || ids[slot] >= experts;
        expect(writes[slot] == !(skipped && omit_skipped), "slot %d is written %d times", slot, writes[slot]);
    }
    release_buffers();
}

static const int batches[] = {1, 31, 32, 33, 200, 1100};

Test(peers, vllm_buffers_hold_every_slot) {
    for (int i = 0; i < COUNT(batches); i++) {
        const int length = vllm_length(8 * batches[i], 256, 64);
        check_blocks(batches[i], 256, 64, length, BALANCED, false);
        check_blocks(batches[i], 256, 64, length, HOSTILE, true);
    }
}

Test(peers, sglang_finds_a_block_for_every_skipped_slot) {
    for (int i = 0; i < COUNT(batches); i++)
        check_blocks(batches[i], 256, 16, sglang_length(8 * batches[i], 256, 16), HOSTILE, false);
}

/* Each expert and the skipped slots open a block with one slot, which is the most that the row bound must hold. */
Test(peers, the_row_bound_has_room_for_the_skipped_slots) {
    const moe_plan_params host = {.tokens = 3, .experts = 2, .top_k = 1, .alignment = 4, .ids = (int[]){1, -1, 0}};
    const moe_plan_params p = check_plan(host, I32, RANKED_PLAN_OUTPUTS);
    expect_ints(p.sorted_token_ids, 2, 3, 3, 3, 0, 3, 3, 3, 1, 3, 3, 3);
    expect_ints(p.expert_ids, 0, 1, -1);
    expect_ints(p.num_tokens_post_padded, 12);
    expect_ints(p.offsets, 0, 4, 8);
    expect_ints(p.slot_to_row, 4, -1, 0);
}
