// Barriers in shared memory that count arrivals and bytes, on sm_90 and newer. Arriving releases, and waiting acquires.
#pragma once

#include "cp_async.cuh"

namespace moe_detail {

struct mbarrier {
    uint64_t state;
};

// A block-wide barrier must lie between this and the first use.
MOE_DEVICE void mbarrier_init(mbarrier &barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" : : "r"(shared_address(&barrier)), "r"(arrivals) : "memory");
}

// Between mbarrier_init and that block-wide barrier, where tensor copies will signal.
MOE_DEVICE void fence_mbarrier_init() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

MOE_DEVICE void mbarrier_arrive(mbarrier &barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" : : "r"(shared_address(&barrier)) : "memory");
}

// One arrival that stands for all the lanes.
MOE_DEVICE void mbarrier_arrive_as_warp(mbarrier &barrier) {
    __syncwarp();
    asm volatile("{ .reg .pred one; elect.sync _|one, 0xFFFFFFFF; @one mbarrier.arrive.shared::cta.b64 _, [%0]; }"
                 :
                 : "r"(shared_address(&barrier))
                 : "memory");
}

// The phase also waits for `bytes` of tensor copies.
MOE_DEVICE void mbarrier_arrive_expect_tx(mbarrier &barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :
                 : "r"(shared_address(&barrier)), "r"(bytes)
                 : "memory");
}

// One arrival, once all of this thread's earlier cp_async have landed. The thread does not wait for that.
MOE_DEVICE void cp_async_mbarrier_arrive(mbarrier &barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" : : "r"(shared_address(&barrier)) : "memory");
}

// Waits for the end of the current phase, or passes if `parity` is that of the one before. A new barrier is in phase 0,
// so parity 1 passes.
MOE_DEVICE void mbarrier_wait(mbarrier &barrier, unsigned parity) {
    asm volatile("{ .reg .pred over;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;\n"
                 "@!over bra again; }"
                 :
                 : "r"(shared_address(&barrier)), "r"(parity)
                 : "memory");
}

} // namespace moe_detail
