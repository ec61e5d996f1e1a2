#include "instances/gating.h"

#include <moe/detail/gating/forward.cuh>
#include <moe/detail/launch.cuh>

using namespace moe_detail;

template <typename Logit>
static __global__ void fused_kernel(const gating::job job, const fused_gating fused) {
    char *scratch = dynamic_shared<char>() + warp_index() * job.scratch_bytes;
    wait_for_predecessor();
    for (int token = warp_index(); token < job.p.tokens; token += fused.warps)
        gating::gate_token<Logit, GATING_OTHER_BUILDS_EXPERTS, float, int32_t>(
            job, token, fused.publish, scratch, [&](int slot, int id, float weight) {
                fused.ids[token * moe_gating_slots(&job.p) + slot] = id;
                fused.weights[token * moe_gating_slots(&job.p) + slot] = weight;
            });
}

template <typename Logit>
static moe_status launch_fused(const moe_gating_params *p, fused_gating fused) {
    MOE_TRY((gating::check<Logit, MOE_GATING_MOST_EXPERTS, float, int32_t>(p)));
    gating::job job = gating::make_job<Logit>(*p);
    if (fused.general) gating::move_to_scratch(job);
    return launch_kernel(fused_kernel<Logit>, {1, fused.warps * warp_size, size_t(fused.warps) * job.scratch_bytes}, {},
                         job, fused);
}

#define DEFINE(logit)                                                                                                  \
    moe_status fused_gating_##logit(const moe_gating_params *p, fused_gating fused) {                                  \
        return launch_fused<GATING_TYPE_##logit>(p, fused);                                                            \
    }
GATING_EACH_LOGIT(DEFINE)

static __global__ void localize_kernel(const moe_gating_params p) {
    const int token = int(blockIdx.x), slot = int(threadIdx.x);
    static_cast<int32_t *>(p.ids)[token * moe_gating_slots(&p) + slot] =
        gating::local_id_of_slot(p, token, static_cast<const int32_t *>(p.given_ids) + token * p.top_k, slot);
}

moe_status localize_ids(const moe_gating_params *p) {
    return launch_kernel(localize_kernel, {p->tokens, moe_gating_slots(p)}, {}, gating::with_defaults(*p));
}

static __global__ void copy_late_kernel(float *destination, const float *source, int count) {
    wait_for_predecessor();
    for (int i = 0; i < count; i++) destination[i] = source[i];
}

moe_status copy_late(float *destination, const float *source, int count, moe_launch launch) {
    return launch_kernel(copy_late_kernel, {1, 1}, launch, destination, source, count);
}
