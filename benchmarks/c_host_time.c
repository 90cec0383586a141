/* Times calls of the linked library `kernels` on the host, each beside its peer. c_host_time.py runs it.

   new DTYPE | blas LIBRARY SYMBOL | cublas LIBCUBLAS LIBCUDART */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "kernels.h"

enum { ROUNDS = 41 };
#define MUST(holds) ((holds) ? (void)0 : (fprintf(stderr, "%s failed: %s\n", #holds, tw_last_error()), exit(1)))
/* The microseconds of one of `count` calls. */
#define TIMED(count, call)                      \
    ({                                          \
        const double start = now();             \
        for (int i = 0; i < (count); ++i) call; \
        (now() - start) / (count);              \
    })

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static int by_value(const void* a, const void* b) { return (*(double*)a > *(double*)b) - (*(double*)a < *(double*)b); }
static double median(double* times, int count) {
    return qsort(times, count, sizeof *times, by_value), times[count / 2];
}

static void* symbol(const char* library, const char* name) {
    void* found = dlopen(library, RTLD_NOW);
    if (!found || !(found = dlsym(found, name))) fprintf(stderr, "%s\n", dlerror()), exit(1);
    return found;
}

/* From the line to the launches, for the shapes of a model's layers at any batch. */
static void time_new_shapes(const char* dtype) {
    static double times[2001];
    for (int round = 0; round < 2001; ++round) {
        char line[128];
        tw_plan* plan;
        snprintf(line, sizeof line, "gemm m=%d n=%d k=%d dtype=%s layout=%s", 1 + rand() % (2 << rand() % 12),
                 128 * (1 + rand() % 100), 128 * (1 + rand() % 100), dtype, round % 2 ? "rcr" : "rrr");
        times[round] = TIMED(1, MUST(!tw_plan_create(kernels_library(), line, NULL, &plan)));
        tw_plan_destroy(plan);
    }
    printf("a new %s shape: %.1f us\n", dtype, median(times, 2001));
}

static void time_blas(const char* library, const char* name) {
    typedef void Sgemm(int, int, int, int64_t, int64_t, int64_t, float, float*, int64_t, float*, int64_t, float, float*,
                       int64_t);
    Sgemm* both[] = {symbol("libkernels.so", "cblas_sgemm"),
                     symbol(library, name)}; /* sizes this small suit either width */
    static _Alignas(64) float a[16], b[16], c[16];
    double times[2][ROUNDS];
    for (int round = 0; round < ROUNDS; ++round)
        for (int side = 0; side < 2; ++side)
            times[side][round] = TIMED(2000, both[side](101, 111, 111, 4, 4, 4, 1, a, 4, b, 4, 0, c, 4));
    printf("4x4x4 cblas_sgemm: %.3f us, OpenBLAS %.3f us\n", median(times[0], ROUNDS), median(times[1], ROUNDS));
}

/* Few enough calls between waits that the driver's queue never fills. */
static void time_cublas(const char* cublas, const char* cudart, int m, int n, int k) {
    enum { HALF = 2, COMPUTE_32F = 68, USUAL_ALGORITHM = -1 };
    int (*allocate)(void**, size_t) = symbol(cudart, "cudaMalloc"),
                            (*wait)(void) = symbol(cudart, "cudaDeviceSynchronize");
    int (*create)(void**) = symbol(cublas, "cublasCreate_v2");
    int (*gemm)(void*, int, int, int, int, int, const void*, const void*, int, int, const void*, int, int, const void*,
                void*, int, int, int, int) = symbol(cublas, "cublasGemmEx");
    void *handle, *a, *b, *out;
    MUST(!create(&handle) && !allocate(&a, 2ul * m * k) && !allocate(&b, 2ul * k * n) && !allocate(&out, 2ul * m * n));
    tw_gemm_args args = tw_gemm_defaults();
    args.m = m, args.n = n, args.k = k, args.dtype = "f16", args.layout = "rcr", args.a = a, args.b = b, args.out = out;
    const float one = 1, zero = 0;
    double ours[ROUNDS], theirs[ROUNDS];
    for (int round = 0; round < ROUNDS; ++round) {
        ours[round] = TIMED(100, MUST(!tw_gemm(kernels_library(), &args)));
        MUST(!wait());
        theirs[round] = TIMED(100, MUST(!gemm(handle, 1, 0, n, m, k, &one, b, HALF, k, a, HALF, k, &zero, out, HALF, n,
                                              COMPUTE_32F, USUAL_ALGORITHM)));
        MUST(!wait());
    }
    const double us = median(ours, ROUNDS), peer = median(theirs, ROUNDS);
    printf("%dx%dx%d tw_gemm: %.2f us, cublasGemmEx %.2f us, ratio %.2f\n", m, n, k, us, peer, us / peer);
}

int main(int argc, char** argv) {
    if (argc == 3) {
        time_new_shapes(argv[2]);
    } else if (argc == 4 && !strcmp(argv[1], "blas")) {
        time_blas(argv[2], argv[3]);
    } else if (argc == 4) {
        time_cublas(argv[2], argv[3], 64, 64, 64);
        time_cublas(argv[2], argv[3], 8, 4096, 4096);
        time_cublas(argv[2], argv[3], 1024, 1024, 1024);
    }
    return 0;
}
