/* out = activation(alpha * scale_a * scale_b * (a @ b) + beta * out + bias), or a formula of that sum.

   `layout` has a letter for each of a, b and out. Under r, element (i, j) is at i * ld + j * inc; under c, at
   i * inc + j * ld. Strides count elements. */
typedef struct tw_gemm_args {
    size_t size;
    tw_options options;
    int64_t m, n, k, batch;
    const char *dtype, *out_dtype, *layout;
    const void *a, *b;
    void* out;
    int64_t lda, ldb, ldc, inca, incb, incc, stride_a, stride_b, stride_c;
    double alpha, beta;
    const void* bias;
    const char *bias_dtype, *activation;
    /* For 8-bit inputs. A kind is "scalar", "vector" or, for fp8, "block". */
    const float *scale_a, *scale_b;
    const char *scale_a_kind, *scale_b_kind;
    const char *epilogue, *gating;
    const tw_operand* operands;
    size_t operand_count;
    /* For a B of two or three matrices: their widths, and the later ones, with any strides for batch, k and n. */
    size_t part_count;
    int64_t parts[3];
    const void *b1, *b2;
    const int64_t *b1_strides, *b2_strides;
    /* A quantised B, or each of its parts, in place of b, b1 and b2. */
    const tw_weight* weights[3];
    const char* precision; /* "tf32" lets f32 inputs be rounded to TF32 */
    /* For block scales that are not dense: a stride for the batch, the rows and the columns. */
    const int64_t *scale_a_strides, *scale_b_strides;
} tw_gemm_args;

/* One product of dense, row-major f32 matrices. */
static inline tw_gemm_args tw_gemm_defaults(void) {
    tw_gemm_args args;
    memset(&args, 0, sizeof args);
    args.size = sizeof args;
    args.options.deterministic = 1;
    args.batch = args.inca = args.incb = args.incc = 1;
    args.lda = args.ldb = args.ldc = args.stride_a = args.stride_b = args.stride_c = TW_DEFAULT;
    args.alpha = 1;
    return args;
}

TW_API tw_status tw_gemm(const tw_library* library, const tw_gemm_args* args);
