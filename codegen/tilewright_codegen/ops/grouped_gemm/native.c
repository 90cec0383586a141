// The C side of the grouped product. It follows tilewright/ops/grouped_gemm/problem.py, and uses GEMM's.

enum { MOST_GROUPS = 1 << 16, MOST_ROWS = 1 << 30, INVARIANT_MEAN = 32 };
static const char* const GROUPED_FORMS[] = {"rows", "weights", NULL};

static tw_status check_limit(const char* name, int64_t value, int64_t most) {
    return value <= most ? TW_OK : invalid("%s is %" PRId64 ", past the limit of %" PRId64, name, value, most);
}

static tw_status settle_grouped_types(Problem* problem, bool takes_fp8) {
    TRY(settle_types(problem));
    const DType* type = &DTYPES[problem->dtype];
    return (type->has_scales && !(takes_fp8 && type->is_fp8)) || type->size > 4
               ? invalid("%s does not take %s", problem->given.operation->name, type->name)
               : TW_OK;
}

static tw_status stack_by_group(Problem* problem, const char* name, int64_t groups, int64_t stride) {
    Array* array = &problem->arrays[slot_of_own(problem, name)];
    if (array->rank == 1) *array = (Array){name, -1, 2, array->dtype, array->align, {1, array->shape[0]}, {0, 1}, 0, 0, false};
    array->shape[0] = groups;
    array->strides[0] = stride;
    return measure(array);
}

static tw_status settle_grouped_gemm(Problem* problem) {
    Statement* given = &problem->given;
    int64_t groups, stride;
    int form;
    TRY(settle_grouped_types(problem, true));
    TRY(one_of(problem, GROUPED_GEMM_FORM, GROUPED_FORMS, &form));
    TRY(whole_number(problem, GROUPED_GEMM_GROUPS, 0, 0, 0, &groups));
    TRY(check_limit("groups", groups, MOST_GROUPS));
    TRY(whole_number(problem, GROUPED_GEMM_GROUP_STRIDE, 0, -MOST_ELEMENTS, 0, &stride));
    const bool by_rows = form == 0;
    problem->direction = GROUPED_FORMS[form];
    if (!*text_or(problem, GEMM_LAYOUT, "")) set_text(given, GEMM_LAYOUT, by_rows ? "rrr" : "crr");
    if (groups <= 1) unset(given, GROUPED_GEMM_GROUP_STRIDE);
    if (!by_rows) {
        set_integer(given, GEMM_BATCH, groups);
        set_integer(given, GEMM_STRIDE_A, 0);
        set_integer(given, GEMM_STRIDE_B, 0);
        given->values[GEMM_STRIDE_C] = given->values[GROUPED_GEMM_GROUP_STRIDE];
    }
    Product product;
    TRY(settle_product(problem, groups, &product));
    const int64_t n = (int64_t)problem->fields[GEMM_FIELD_N],
                  rows = (int64_t)problem->fields[by_rows ? GEMM_FIELD_M : GEMM_FIELD_K];
    TRY(check_limit(by_rows ? "m" : "k", rows, MOST_ROWS));
    if (!by_rows && (problem->is_gated || *problem->weight))
        return invalid("a gate and a quantised b are for the form rows");
    if (!by_rows && DTYPES[problem->dtype].is_fp8) return invalid("fp8 is for the form rows");
    if (problem->fields[GEMM_FIELD_SCALE_B_KIND] == VECTOR_SCALE)
        return invalid("scale_b is one number for all groups, or has their blocks");
    if (!is_given(problem, GROUPED_GEMM_GROUP_STRIDE)) stride = product.b_stride;
    if (*problem->weight && stride != product.b_stride) return invalid("a quantised weight has no strides to give");
    if (by_rows && !*problem->weight) TRY(stack_by_group(problem, "b", groups, stride));
    if (has_bias(problem)) TRY(stack_by_group(problem, "bias", groups, n));
    TRY(add_vector(problem, "offsets", groups, DTYPE_I32));
    problem->fields[GEMM_FIELD_BATCH] = problem->gemm_sizes[0] = (double)groups;
    problem->fields[GEMM_FIELD_B_STRIDE_BATCH] = (double)problem->arrays[slot_of_own(problem, "b")].strides[0];
    problem->gemm_sizes[by_rows ? 1 : 3] = (double)ceil_divide(rows, larger(groups, 1));
    return finish_problem(problem, &product.rules, (int64_t)problem->fields[GEMM_FIELD_K], product.gating);
}

// They depend on the formula, and by rows on B. The first round asks for an instance that takes any other arrays.
static bool grouped_gemm_probes(const Problem* problem, int round, Probes* probes) {
    static const int KEPT[] = {
        GEMM_M,      GEMM_N,   GEMM_K,    GROUPED_GEMM_GROUPS,      GROUPED_GEMM_FORM,
        GEMM_GATING, GEMM_LDB, GEMM_INCB, GROUPED_GEMM_GROUP_STRIDE};  // the last three only by rows
    if (round == 2) return false;
    const bool by_rows = problem->direction == GROUPED_FORMS[0];
    const int64_t anchor = INVARIANT_MEAN * (int64_t)problem->fields[GEMM_FIELD_BATCH] + 3,
                  rows[] = {anchor, 1, 100003, anchor};
    probes->is_general = round == 0;
    probes->count = probes->is_general ? 4 : 3;
    for (int i = 0; i < probes->count; ++i) {
        Statement* probe = &probes->problems[i];
        start_probe(problem, KEPT, COUNT(KEPT) - (by_rows ? 0 : 3), probe);
        keep_block_scales(problem, probe);
        set_integer(probe, by_rows ? GEMM_M : GEMM_K, rows[i]);
        if (by_rows) set_integer(probe, GEMM_ALIGN_B, (int64_t)problem->fields[GEMM_FIELD_B_ALIGN]);
        if (by_rows) set_text(probe, GEMM_LAYOUT, GEMM_LAYOUTS[problem->neighbourhood[0] & 2]);
    }
    for (int matrix = MATRIX_A; probes->is_general && matrix <= MATRIX_C; matrix += 1 + by_rows) {
        set_integer(&probes->problems[3], GEMM_INCA + matrix, 3);
        set_integer(&probes->problems[3], GEMM_ALIGN_A + matrix, 1);
    }
    return true;
}

static tw_status read_grouped_gemm_call(const void* arguments, Call* call) {
    tw_grouped_gemm_args args;
    TRY(copy_struct(arguments, &args, sizeof args,
                    offsetof(tw_grouped_gemm_args, operand_count) + sizeof args.operand_count));
    call->options = args.options;
    give_size(call, GEMM_M, args.m);
    give_size(call, GEMM_N, args.n);
    give_size(call, GEMM_K, args.k);
    give_size(call, GROUPED_GEMM_GROUPS, args.groups);
    give_text(call, GROUPED_GEMM_FORM, args.form);
    give_text(call, KEY_DTYPE, args.dtype);
    give_text(call, KEY_OUT_DTYPE, args.out_dtype);
    give_text(call, KEY_PRECISION, args.precision);
    give_text(call, GEMM_LAYOUT, args.layout);
    give_matrix(call, MATRIX_A, args.lda, args.inca, give_buffer(call, "a", args.a));
    give_matrix(call, MATRIX_B, args.ldb, args.incb, give_buffer(call, "b", args.b));
    give_matrix(call, MATRIX_C, args.ldc, args.incc, give_buffer(call, "out", args.out));
    if (args.weight) TRY(give_weight(call, PART_NAMES[0], args.weight, args.weight, args.groups, args.k, args.n));
    give_buffer(call, "offsets", args.offsets);
    give_integer(call, GROUPED_GEMM_GROUP_STRIDE, args.group_stride, TW_DEFAULT);
    give_real(call, GEMM_ALPHA, args.alpha, 1);
    give_real(call, GEMM_BETA, args.beta, 0);
    give_bias(call, args.bias, args.bias_dtype);
    give_text(call, KEY_ACTIVATION, args.activation);
    give_scale(call, MATRIX_A, args.scale_a, args.scale_a_kind, args.scale_a_strides);
    give_scale(call, MATRIX_B, args.scale_b, args.scale_b_kind, args.scale_b_strides);
    give_text(call, GEMM_GATING, args.gating);
    return give_formula(call, args.epilogue, args.operands, args.operand_count, 3);
}

static const OperationCode grouped_gemm_code = {.settle = settle_grouped_gemm,
                                                .drop_formula = drop_gate,
                                                .invariance_probes = grouped_gemm_probes,
                                                .read_call = read_grouped_gemm_call};

tw_status tw_grouped_gemm(const tw_library* library, const tw_grouped_gemm_args* args) {
    return forward_call(library, "grouped_gemm", args);
}
