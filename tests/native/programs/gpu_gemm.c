/* tw_gemm for a test that holds the GPU's memory: f16 matrices, row-major. */
#include "kernels.h"

int gpu_gemm(const char* target, int m, int n, int k, const void* a, const void* b, void* out, void* stream) {
    tw_gemm_args args = tw_gemm_defaults();
    args.m = m, args.n = n, args.k = k, args.dtype = "f16", args.a = a, args.b = b, args.out = out;
    args.options.target = target, args.options.stream = stream;
    return tw_gemm(kernels_library(), &args);
}

/* out = a @ b / 3 in f64, or in f32 that allows TF32. */
int gpu_wide_gemm(const char* dtype, int m, int n, int k, const void* a, const void* b, void* out, void* stream) {
    tw_gemm_args args = tw_gemm_defaults();
    args.m = m, args.n = n, args.k = k, args.dtype = dtype, args.a = a, args.b = b, args.out = out;
    args.alpha = 1.0 / 3, args.precision = dtype[1] == '3' ? "tf32" : 0;
    args.options.target = "gfx942", args.options.stream = stream;
    return tw_gemm(kernels_library(), &args);
}
