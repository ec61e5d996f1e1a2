/* Kernels that are correct until a fault is switched on. */
#pragma once

#include <moe/api.h>
#include <stdbool.h>

enum { PLANTED_WORDS = 64 };

/* The kernel, what its report says, and the thread that the report names. */
#define PLANTED_FAULTS(X)                                                                                              \
    X(global_overrun, "global write out of bounds: 4 bytes at byte 256 of an allocation of 256", 63)                   \
    X(global_underrun, "global read out of bounds: 4 bytes at byte -4 of", 0)                                          \
    X(global_misaligned, "misaligned global read of 8 bytes", 0)                                                       \
    X(global_unwritten, "global read of uninitialised memory", 5)                                                      \
    X(global_half_written, "global read of uninitialised memory", 32)                                                  \
    X(struct_unwritten, "global read of uninitialised memory", 3)                                                      \
    X(use_after_free, "of a freed allocation", 0)                                                                      \
    X(constant_overrun, "constant read out of bounds", 0)                                                              \
    X(local_overrun, "local write out of bounds", 0)                                                                   \
    X(shared_overrun, "shared write out of bounds: at byte 256 of a variable of 256", 63)                              \
    X(dynamic_overrun, "shared write out of bounds: at byte 256 of dynamic", 63)                                       \
    X(shared_misaligned, "misaligned shared write of 8 bytes", 0)                                                      \
    X(shared_unwritten, "shared read of uninitialised memory", 23)                                                     \
    X(chosen_unwritten, "shared read of uninitialised memory", 32)                                                     \
    X(read_after_write, "shared memory race: read", 32)                                                                \
    X(write_after_read, "shared memory race: write", 0)                                                                \
    X(read_before_write, "shared memory race: write", 32)                                                              \
    X(write_after_write, "shared memory race: write", 1)                                                               \
    X(read_after_equal_writes, "shared memory race: read", 32)                                                         \
    X(lanes_out_of_step, "shared memory race: read", 0)                                                                \
    X(half_warp_barrier, "shared memory race: read", 0)                                                                \
    X(flag_without_fence, "shared memory race: read", 32)                                                              \
    X(missing_grid_barrier, "global memory race: read", 0)                                                             \
    X(blocks_overwrite_input, "global memory race: write", 0)                                                          \
    X(blocks_write_one_byte, "global memory race: write", 0)                                                           \
    X(last_block_without_fence, "global memory race: read", 0)                                                         \
    X(counter_cleared_early, "global memory race: atomic", 0)                                                          \
    X(barrier_sizes_differ, "barrier 1 is for 96 threads here, but for 64", 32)                                        \
    X(outside_member_mask, "lane 16 is not in its own member mask 0x0000ffff", 16)                                     \
    X(different_barriers, "deadlock", 0)                                                                               \
    X(divergent_barrier, "deadlock", 0)                                                                                \
    X(missing_lanes, "deadlock", 0)                                                                                    \
    X(flag_never_set, "deadlock", 0)                                                                                   \
    X(copy_not_waited_for, "before the wait for an asynchronous write", 32)                                            \
    X(copy_of_another_warp, "shared memory race: read", 0)                                                             \
    X(before_grid_dependency, "before griddepcontrol.wait", 0)                                                         \
    X(trap, "trap", 7)                                                                                                 \
    X(unknown_opcode, "unsupported instruction 'vabsdiff.u32.u32.u32'", 0)                                             \
    X(unknown_modifier, "unsupported modifier .sat in 'mad.hi.sat.s32'", 0)

/* One block of PLANTED_WORDS threads, over as many unwritten words. Races in global memory have two blocks, and zeros.
 */
#define DECLARE_PLANTED(name, report, thread) MOE_C_LINKAGE void run_##name(bool planted);
PLANTED_FAULTS(DECLARE_PLANTED)
