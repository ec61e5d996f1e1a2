#include "errors.h"
#include "measure.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WARP = 32, SECTOR_BYTES = 32, SCHEDULERS = 4, REGISTER_UNIT = 8, SHARED_UNIT = 128, RESERVED_SHARED = 1024 };

static int attribute(enum cudaDeviceAttr which) {
    int value = 0;
    CUDA(cudaDeviceGetAttribute(&value, which, 0));
    return value;
}

/* The runtime's own answer would do on a GPU, but the emulator does not know a kernel's registers. */
static double occupancy_of(const kernel_counts *k) {
    const int64_t warps = moe_ceil_div(k->threads, WARP);
    const int64_t most_warps = attribute(cudaDevAttrMaxThreadsPerMultiProcessor) / WARP;
    const int64_t warp_registers = moe_round_up(k->registers, REGISTER_UNIT) * WARP;
    const int64_t shared = moe_round_up((int64_t)k->launch.shared_bytes + RESERVED_SHARED, SHARED_UNIT);

    int64_t blocks = moe_min(attribute(cudaDevAttrMaxBlocksPerMultiprocessor), most_warps / warps);
    blocks = moe_min(blocks, attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor) / shared);
    const int64_t scheduler_warps = attribute(cudaDevAttrMaxRegistersPerMultiprocessor) / SCHEDULERS / warp_registers;
    blocks = moe_min(blocks, scheduler_warps * SCHEDULERS / warps);
    return (double)(blocks * warps) / (double)most_warps;
}

static int ask_ptxas(const moe_launch_counts *launch) {
    char path[] = "/tmp/moe-XXXXXX.ptx", *command = NULL, *line = NULL;
    FILE *ptx = fdopen(mkstemps(path, 4), "w");
    if (!ptx || fputs(launch->ptx, ptx) < 0 || fclose(ptx)) die("cannot write %s", path);
    if (asprintf(&command, "nvcc -cubin -arch=sm_%s -Xptxas -v,-e,'%s' %s -o /dev/null 2>&1", getenv("MOE_EMULATE"),
                 launch->kernel, path) < 0)
        die("out of memory");
    FILE *report = popen(command, "r"); /* NOLINT(bugprone-command-processor): every word is our own */
    int registers = 0;
    for (size_t room = 0; report && getline(&line, &room, report) > 0;)
        if (strstr(line, "Used ")) registers = (int)strtol(strstr(line, "Used ") + strlen("Used "), NULL, 10);
    if (report) pclose(report);
    unlink(path);
    if (!registers) die("no count of registers from: %s", command);
    free(line);
    free(command);
    return registers;
}

static int registers_of(const moe_launch_counts *launch) {
    static struct {
        const char *kernel;
        int registers;
    } known[1024];
    for (int i = 0; i < COUNT_OF(known); i++) {
        if (!known[i].kernel) known[i].kernel = launch->kernel, known[i].registers = ask_ptxas(launch);
        if (known[i].kernel == launch->kernel) return known[i].registers;
    }
    return ask_ptxas(launch);
}

counts collect_counts(bool with_registers) {
    const moe_launch_counts *launches = NULL;
    counts total = {.launches = (int)moe_emulator_counts(&launches)};
    if (total.launches > MOST_KERNELS) give_up(FAILED, "%d launches", total.launches);
    for (int i = 0; i < total.launches; i++) {
        const moe_launch_counts *l = &launches[i];
        kernel_counts *k = &total.kernels[i];
        k->launch = *l;
        k->blocks = (int64_t)l->grid[0] * l->grid[1] * l->grid[2];
        k->threads = (int)(l->block[0] * l->block[1] * l->block[2]);
        if (with_registers) k->registers = registers_of(l);
        if (with_registers) k->occupancy = occupancy_of(k);

        total.warp_instructions += l->instructions;
        total.bytes_moved += (l->loads.requested + l->stores.requested) * SECTOR_BYTES;
        total.longest_warp += l->longest_warp;
        total.dependent_trips += l->dependent_trips;
        total.bank_conflicts += l->bank_conflicts;
        if (l->instructions > launches[total.heaviest].instructions) total.heaviest = i;
    }
    return total;
}
