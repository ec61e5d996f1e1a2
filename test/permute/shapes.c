#include "permute/case.h"

Test(permute, random_cases_match_the_reference) {
    emulate_multiprocessors("1");
    random_seed(1);
    for (int i = 0; i < 30 * PERMUTE_INSTANCES; i++)
        check_permute(random_permute_case(&permute_instances[i % PERMUTE_INSTANCES]));
}

Test(permute, random_cases_match_on_a_whole_chip_and_under_fast_math) {
    random_seed(2);
    for (int i = 0; i < 60; i++) check_permute(random_permute_case(i % 2 ? fp8_permute : &fast_math_permute));
}

/* From 256 tokens, scales that are not written row-major have kernels of their own. */
Test(permute, scales_pass_between_any_two_layouts) {
    static const routing_shape routings[] = {
        {FIXED_K, 255, 3, 2, .alignment = 128, .skipped_percent = 20},
        {FIXED_K, 256, 5, 9, .alignment = 3},
        {VARYING_K, 300, 3, 1, .alignment = 8, .masked_capacity = 200},
        {ROW_ID_MAP, 70, 2, 4, .masked_capacity = 300},
    };
    emulate_multiprocessors("4");
    for (int i = 0; i < COUNT(routings); i++)
        for (int pair = 0; pair < SCALE_LAYOUTS * SCALE_LAYOUTS; pair++)
            check_permute((permute_case){fp8_permute, routings[i], i == 3 ? 2128 : 80, .group = 16,
                                         .from = (moe_scale_layout)(pair / SCALE_LAYOUTS),
                                         .to = (moe_scale_layout)(pair % SCALE_LAYOUTS)});
}

/* More columns than a block transposes, and more masked experts than there are workers. */
Test(permute, scale_bands_of_wide_rows_and_many_experts) {
    for (int pair = 0; pair < SCALE_LAYOUTS * SCALE_LAYOUTS; pair++) {
        const moe_scale_layout from = (moe_scale_layout)(pair / SCALE_LAYOUTS),
                               to = (moe_scale_layout)(pair % SCALE_LAYOUTS);
        if (to == MOE_SCALES_ROW_MAJOR) continue;
        check_permute((permute_case){fp8_permute,
                                     {FIXED_K, 260, 3, 1, .alignment = 4, .skipped_percent = 80},
                                     2128,
                                     .group = 16,
                                     .from = from,
                                     .to = to});
        check_permute((permute_case){fp8_permute,
                                     {FIXED_K, 260, 20, 1, .masked_capacity = 15},
                                     32,
                                     .odd = true,
                                     .group = 16,
                                     .from = from,
                                     .to = to});
    }
}

Test(permute, model_widths_and_slot_counts) {
    static const int shapes[][2] = {{704, 22}, {1024, 16}, {1856, 6}, {2880, 4}, {4096, 10}, {7168, 8}, {20008, 2}};
    const int multiprocessors = emulate_multiprocessors("2");
    for (int i = 0; i < COUNT(shapes); i++) {
        const routing_shape batch = {i % 2 ? FIXED_K : ROW_ID_MAP, 4 * multiprocessors + 1, 64, .top_k = shapes[i][1]};
        check_permute((permute_case){bf16_permute, {FIXED_K, 1, 64, .top_k = shapes[i][1]}, .width = shapes[i][0]});
        check_permute((permute_case){bf16_permute, batch, shapes[i][0], .row_weights = true, .apply_weights = true});
        check_permute((permute_case){fp8_permute, batch, shapes[i][0], .group = 32});
    }
}

Test(permute, blocks_make_several_passes_when_slots_are_few) {
    const int tokens = 101 * emulate_multiprocessors("1");
    check_permute(
        (permute_case){fp8_permute, {FIXED_K, tokens, 8, .top_k = 1}, 5760, .row_weights = true, .group = 16});
}

Test(permute, thousands_of_slots_a_token) {
    check_permute((permute_case){bf16_permute, {MASK, 2, 8192, .top_k = 1500}, 8, .row_weights = true});
    check_permute((permute_case){bf16_permute, {ROW_ID_MAP, 5, 2304, .top_k = 6}, 8, .row_weights = true});
    check_permute((permute_case){bf16_permute, {FIXED_K, 2, 4, 8200, .skipped_percent = 95}, 8, .row_weights = true});
    check_permute((permute_case){bf16_permute, {PACKED_ROW_ID_MAP, 3, 200, .top_k = 90}, 8, .row_weights = true});
}

Test(permute, all_66000_rows_are_written) {
    check_permute((permute_case){bf16_permute, {FIXED_K, 11000, 64, .top_k = 6}, .width = 8});
}

Test(permute, no_value_in_a_map_leads_outside_the_buffers) {
    allow_global_races();
    random_seed(3);
    for (int i = 0; i < 80; i++) {
        permute_case c = random_permute_case(fp8_permute);
        if (i % 8 == 0) c.routing.tokens = 260, c.routing.top_k = 2;
        c.corrupt = true;
        check_permute(c);
    }
}
