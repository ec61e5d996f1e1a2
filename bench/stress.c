/* What only hardware can show: whether a layer's bits depend on timing, or on what ran before it. */
#include "buffers.h"
#include "errors.h"
#include "measure.h"
#include "support/memory.h"
#include "support/random.h"

#include <string.h>

enum { STREAMS = 2, ROUNDS = 3 };

/* Smaller batches, on either side of the one-launch path, leave their traces in the workspace. */
static void queue_chain(const bench_case *c, cudaStream_t stream) {
    bench_case smaller = *c;
    smaller.tokens = random_between(1, c->tokens);
    queue_case(&smaller, stream);
    smaller.tokens = random_between(1, (int)moe_min(c->tokens, MOE_DECODE_TOKENS));
    queue_case(&smaller, stream);
    queue_case(c, stream);
}

void stress_case(const bench_case *c) {
    static cudaStream_t streams[STREAMS];
    const buffer *out = find_buffer("out");
    const size_t bytes = (size_t)(out->rows * out->row_bytes);
    const void *checked = download("out");
    void *again = host_array((int64_t)bytes, 1);
    const int copies = make_copies(STREAMS);
    if (copies < STREAMS) give_up(TOO_LARGE, "no room for a second stream's buffers");

    for (int round = 0; round < (moe_emulator_counts ? 1 : ROUNDS); round++) {
        for (int copy = 0; copy < copies; copy++) {
            use_copy(copy);
            if (!streams[copy]) CUDA(cudaStreamCreate(&streams[copy]));
            CUDA(cudaMemsetAsync(on_device("out"), POISON, bytes, streams[copy]));
            CUDA(cudaMemsetAsync(on_device("workspace"), random_between(0, 255), workspace_bytes(), streams[copy]));
        }
        for (int copy = 0; copy < copies; copy++) {
            use_copy(copy);
            queue_chain(c, streams[copy]);
        }
        for (int copy = 0; copy < copies; copy++) {
            use_copy(copy);
            CUDA(cudaMemcpy(again, on_device("out"), bytes, cudaMemcpyDeviceToHost));
            if (memcmp(again, checked, bytes) != 0)
                give_up(FAILED, "wrong result: other bits in round %d, on stream %d", round, copy);
        }
    }
}
