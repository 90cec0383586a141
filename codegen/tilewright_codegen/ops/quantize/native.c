// The C side of the quantisation of activations. It follows tilewright/ops/quantize/problem.py.

// The keys and the fields of the arrays stand in this order. The first two have an alignment.
static const char* const QUANTIZE_ARRAYS[] = {"x", "out", "scales"};
enum { QUANTIZED_X, QUANTIZED_OUT, QUANTIZED_SCALES };

static tw_status settle_quantize_types(Problem* problem) {
    TRY(find_dtype(text_or(problem, KEY_DTYPE, "f32"), &problem->dtype));
    const char* out = text_or(problem, KEY_OUT_DTYPE, "");
    TRY(find_dtype(*out ? out : "f8e4m3", &problem->out_dtype));
    if (problem->dtype != DTYPE_F32 && problem->dtype != DTYPE_F16 && problem->dtype != DTYPE_BF16)
        return invalid("quantize takes f32, f16, bf16, not %s", DTYPES[problem->dtype].name);
    const DType* type = &DTYPES[problem->out_dtype];
    return type->is_fp8 ? TW_OK : invalid("quantize gives f8e4m3 or f8e4m3fnuz, not %s", type->name);
}

static tw_status settle_quantize(Problem* problem) {
    int64_t sizes[2];
    for (int i = 0; i < COUNT(sizes); ++i) TRY(whole_number(problem, QUANTIZE_M + i, 0, 0, 0, &sizes[i]));
    set_fields(problem, QUANTIZE_FIELD_M, sizes, COUNT(sizes));
    TRY(settle_quantize_types(problem));
    const int dtypes[] = {problem->dtype, problem->out_dtype, DTYPE_F32};
    for (int which = 0; which < COUNT(dtypes); ++which) {
        const bool is_scales = which == QUANTIZED_SCALES;
        const int64_t columns = is_scales ? ceil_divide(sizes[1], SCALE_BLOCK) : sizes[1];
        Array array = {.name = QUANTIZE_ARRAYS[which], .rank = 2, .dtype = dtypes[which], .shape = {sizes[0], columns}};
        TRY(settle_strides(problem, QUANTIZE_X_STRIDES + which, (const int64_t[]){larger(columns, 1), 1}, &array));
        set_fields(problem, QUANTIZE_FIELD_X_STRIDE_M + 2 * which, array.strides, 2);
        array.align = size_of(array.dtype);
        array.is_further_output = is_scales;
        if (!is_scales) {
            TRY(settle_alignment(problem, QUANTIZE_ALIGN_X + which, QUANTIZE_ALIGN, &array));
            problem->fields[QUANTIZE_FIELD_X_ALIGN + which] = array.align;
        }
        TRY(add_array(problem, &array));
        if (is_scales && overlaps_itself(&array)) return invalid("scales shares bytes with itself; check its strides");
    }
    memcpy(problem->gemm_sizes, (double[]){1, (double)sizes[0], 1, (double)sizes[1]}, sizeof problem->gemm_sizes);
    return finish_problem(problem, NULL, 1, "");
}

// Every instance gives the same bits.
static bool quantize_probes(const Problem* problem, int round, Probes* probes) {
    probes->problems[0] = problem->given;
    probes->count = probes->is_general = 1;
    return round == 0;
}

static tw_status read_quantize_call(const void* arguments, Call* call) {
    tw_quantize_args args;
    TRY(copy_struct(arguments, &args, sizeof args,
                    offsetof(tw_quantize_args, scales_strides) + sizeof args.scales_strides));
    call->options = args.options;
    give_size(call, QUANTIZE_M, args.m);
    give_size(call, QUANTIZE_K, args.k);
    give_text(call, KEY_DTYPE, args.dtype);
    give_text(call, KEY_OUT_DTYPE, args.out_dtype);
    const void* addresses[] = {args.x, args.out, args.scales};
    const int64_t* strides[] = {args.x_strides, args.out_strides, args.scales_strides};
    for (int which = 0; which < COUNT(addresses); ++which) {
        const int align = give_buffer(call, QUANTIZE_ARRAYS[which], addresses[which]);
        if (which != QUANTIZED_SCALES) give_integer(call, QUANTIZE_ALIGN_X + which, align, FULL_ALIGNMENT);
        give_sizes(call, QUANTIZE_X_STRIDES + which, strides[which], 2);
    }
    return TW_OK;
}

static const OperationCode quantize_code = {
    .settle = settle_quantize, .invariance_probes = quantize_probes, .read_call = read_quantize_call};

tw_status tw_quantize(const tw_library* library, const tw_quantize_args* args) {
    return forward_call(library, "quantize", args);
}
