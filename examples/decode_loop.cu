// A decode loop: a whole block like Qwen3-Next's is captured in a graph once, and replayed for every token.
#include "support/fail.h"

#include <moe/layer.cuh>

using bf16 = __nv_bfloat16;

constexpr int batch = 4, experts = 16, top_k = 2, hidden = 256, intermediate = 64, shared_width = 128, steps = 6;

static bf16 *random_array(int count, float size) {
    bf16 *array = (bf16 *)allocate(count * sizeof(bf16));
    for (int i = 0; i < count; i++) array[i] = __float2bfloat16(size * float(2 * drand48() - 1));
    return array;
}

// The engine's own kernel: RMSNorm, with a thread for each element. The layer can overlap it through PDL although it
// knows nothing of that.
static __global__ void normalise(const bf16 *state, bf16 *normalised) {
    const bf16 *row = state + blockIdx.x * hidden;
    float squares = 0;
    for (int i = 0; i < hidden; i++) squares += __bfloat162float(row[i]) * __bfloat162float(row[i]);
    normalised[blockIdx.x * hidden + threadIdx.x] =
        __float2bfloat16(__bfloat162float(row[threadIdx.x]) * rsqrtf(squares / hidden + 1e-6F));
}

int main() {
    bf16 *state = random_array(batch * hidden, 1);
    bf16 *normalised = (bf16 *)allocate(batch * hidden * sizeof(bf16));
    int32_t *ids = (int32_t *)allocate(batch * top_k * sizeof(int32_t));

    moe_layer_params p = {};
    p.gating.ids = ids; // only to print them
    p.gating.tokens = batch;
    p.gating.experts = experts;
    p.gating.top_k = top_k;
    p.gating.renormalize = true;
    p.hidden = hidden;
    p.intermediate = intermediate;
    p.router.data = random_array(experts * hidden, 0.1F);
    p.up.data = random_array(experts * 2 * intermediate * hidden, 0.2F);
    p.down.data = random_array(experts * hidden * intermediate, 0.2F);
    p.shared.intermediate = shared_width;
    p.shared.up.data = random_array(2 * shared_width * hidden, 0.2F);
    p.shared.down.data = random_array(hidden * shared_width, 0.2F);
    p.shared.gate = random_array(hidden, 0.1F);
    p.in = normalised;
    p.residual = p.out = state;
    p.workspace_bytes = moe_layer_workspace_bytes(&p);
    p.workspace = allocate(p.workspace_bytes);

    const auto step = [&](cudaStream_t stream, uint32_t flags) {
        normalise<<<batch, hidden, 0, stream>>>(state, normalised);
        must(moe_layer<bf16, bf16, experts>(&p, {stream, flags})); // state += block(normalised), in one launch
    };

    cudaStream_t stream = nullptr;
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t replayable = nullptr;
    must(cudaStreamCreate(&stream));
    must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    step(stream, MOE_LAUNCH_PDL);
    must(cudaStreamEndCapture(stream, &graph));
    must(cudaGraphInstantiate(&replayable, graph, 0));

    // The routing changes from step to step, and the graph does not: every count stays on the device.
    bf16 start[batch * hidden], replayed[batch * hidden];
    memcpy(start, state, sizeof start);
    for (int i = 0; i < steps; i++) {
        must(cudaGraphLaunch(replayable, stream));
        must(cudaStreamSynchronize(stream));
        printf("step %d, experts:", i);
        for (int slot = 0; slot < batch * top_k; slot++) printf("%s%3d", slot % top_k ? "" : "  |", ids[slot]);
        printf("\n");
    }
    memcpy(replayed, state, sizeof replayed);

    memcpy(state, start, sizeof start);
    for (int i = 0; i < steps; i++) step(stream, 0);
    must(cudaStreamSynchronize(stream));
    if (memcmp(state, replayed, sizeof replayed) != 0) fail("the replays differ from direct calls");
    printf("The replays equal direct calls, bit for bit.\n");
}
