/* out = x / scale, in fp8. Each 128 of a row have the scale that takes their largest magnitude to the type's.

   x and out are (m, k), and `scales` is (m, ceil(k / 128)). The last two are the a and scale_a of a product. */
typedef struct tw_quantize_args {
    size_t size;
    tw_options options;
    int64_t m, k;
    const char *dtype, *out_dtype; /* gfx942 needs the out_dtype "f8e4m3fnuz" */
    const void* x;
    void* out;
    float* scales;
    /* NULL for a dense array. Else a stride for each of its two axes. */
    const int64_t *x_strides, *out_strides, *scales_strides;
} tw_quantize_args;

/* From f32 to f8e4m3. */
static inline tw_quantize_args tw_quantize_defaults(void) {
    tw_quantize_args args;
    memset(&args, 0, sizeof args);
    args.size = sizeof args;
    args.options.deterministic = 1;
    return args;
}

TW_API tw_status tw_quantize(const tw_library* library, const tw_quantize_args* args);
