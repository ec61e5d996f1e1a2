/* Kernels whose counts, schedules and launches the tests know in advance. All are for cudaLaunchKernel. */
#pragma once

#include <moe/api.h>

typedef enum probe {
    EMPTY,          /* () */
    BOUNDED,        /* (), for at most 64 threads */
    STRIDED_COPY,   /* (int *to, const int *from, int64_t stride): to[t] = from[t * stride] in every block */
    STRIDED_SHARED, /* (int *to, int stride): one store, a barrier and one load at word t * stride */
    TAKE_TICKETS,   /* (int *tickets, int *next): each thread's place in the order of their atomics */
    WAIT_FOR_ALL,   /* (int *arrived): every block waits for all the others */
    LONG_LOOP,      /* (unsigned *to, int rounds) */
    CHASE,          /* (int *to, const int *next, int hops): follows `next` from 0, each hop in a round of a loop */
    RELAY, /* (int *to, const int *next): two hops in each of two warps, one after the other, beside other loads */
} probe;

MOE_C_LINKAGE const void *probe_kernel(probe which);

#ifndef __CUDACC__
#define LAUNCH_PROBE(which, blocks, threads, ...)                                                                      \
    cudaLaunchKernel(probe_kernel(which), (dim3){blocks, 1, 1}, (dim3){threads, 1, 1}, (void *[]){__VA_ARGS__}, 0, NULL)
#endif
