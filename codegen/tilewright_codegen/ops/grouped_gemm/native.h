/* A GEMM whose rows or whose sum `offsets` cuts into groups. It has the cumulative end of each, on the device.

   form         a         b            out
   "rows"       (m, k)    (G, k, n)    (m, n)
   "weights"    (m, k)    (k, n)       (G, m, n)

   `group_stride` is the step between the groups' matrices, and a bias is (G, n). The rest is as in tw_gemm_args. */
typedef struct tw_grouped_gemm_args {
    size_t size;
    tw_options options;
    int64_t m, n, k, groups;
    const char *form, *dtype, *out_dtype, *layout;
    const void *a, *b;
    const tw_weight* weight; /* in place of b */
    const int32_t* offsets;
    void* out;
    int64_t lda, ldb, ldc, inca, incb, incc, group_stride;
    double alpha, beta;
    const void* bias;
    const char *bias_dtype, *activation, *epilogue, *gating;
    const tw_operand* operands;
    size_t operand_count;
    const char* precision; /* "tf32" lets f32 inputs be rounded to TF32 */
    /* For fp8 by rows. scale_b is one number, or has a matrix of blocks for each group. */
    const float *scale_a, *scale_b;
    const char *scale_a_kind, *scale_b_kind;
    const int64_t *scale_a_strides, *scale_b_strides;
} tw_grouped_gemm_args;

/* By rows, on dense f32 matrices. The layout is "rrr" by rows, and "crr" by weights. */
static inline tw_grouped_gemm_args tw_grouped_gemm_defaults(void) {
    tw_grouped_gemm_args args;
    memset(&args, 0, sizeof args);
    args.size = sizeof args;
    args.options.deterministic = 1;
    args.inca = args.incb = args.incc = 1;
    args.lda = args.ldb = args.ldc = args.group_stride = TW_DEFAULT;
    args.alpha = 1;
    return args;
}

TW_API tw_status tw_grouped_gemm(const tw_library* library, const tw_grouped_gemm_args* args);
