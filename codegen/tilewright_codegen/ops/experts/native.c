// The C side of a layer of experts. It follows tilewright/ops/experts/problem.py, and uses the grouped product's.

static const char* const EXPERT_LAYOUTS[] = {"cc", "rr", "cr", "rc", NULL};
static const char* const EXPERT_MATRICES[2][WEIGHT_ARRAYS] = {WEIGHT_NAMES("gate_up"), WEIGHT_NAMES("down")};
// The keys and the fields of the arrays stand in this order. The first four have an alignment.
enum { EXPERT_X, EXPERT_GATE_UP, EXPERT_DOWN, EXPERT_OUT, EXPERT_IDS, EXPERT_WEIGHTS };

// Settles the array's strides and alignment. Those of a quantised matrix are fixed.
static tw_status settle_expert_array(Problem* problem, int which, bool is_by_rows, bool is_quantised, Array* array) {
    int64_t dense[MOST_AXES] = {0};
    dense_strides(array->shape, is_by_rows ? (const int[]){0, 1, 2} : (const int[]){0, 2, 1}, array->rank, dense);
    TRY(settle_strides(problem, EXPERTS_X_STRIDES + which, dense, array));
    keep_used_strides(array->shape, array->rank, dense);
    if (is_quantised && memcmp(dense, array->strides, sizeof dense))
        return invalid("a quantised weight has no strides to give");
    array->align = size_of(array->dtype);
    if (which > EXPERT_OUT) return TW_OK;
    array->align = FULL_ALIGNMENT;
    if (!is_quantised) TRY(settle_alignment(problem, EXPERTS_ALIGN_X + which, EXPERTS_ALIGN, array));
    problem->fields[EXPERTS_FIELD_X_ALIGN + which] = array->align;
    return TW_OK;
}

static tw_status settle_expert_types(Problem* problem, int* ids_dtype, int* weights_dtype, int* down_bias_dtype) {
    TRY(settle_grouped_types(problem, false));
    problem->epilogue_dtype = problem->dtype;  // both products give x's type, whatever the output's is
    TRY(find_dtype(text_or(problem, EXPERTS_IDS_DTYPE, "i32"), ids_dtype));
    if (*ids_dtype != DTYPE_I32 && *ids_dtype != DTYPE_I64)
        return invalid("ids must be i32 or i64, not %s", DTYPES[*ids_dtype].name);
    TRY(epilogue_type(problem, "weights", text_or(problem, EXPERTS_WEIGHTS_DTYPE, "f32"), weights_dtype));
    const bool has_down_bias = is_on(problem, EXPERTS_DOWN_BIAS);
    TRY(epilogue_type(problem, "down_bias", has_down_bias ? text_or(problem, EXPERTS_DOWN_BIAS_DTYPE, "") : "",
                      down_bias_dtype));
    const int64_t fields[] = {size_of(*ids_dtype), *weights_dtype == DTYPE_F32,
                              has_down_bias ? type_role(problem, *down_bias_dtype) : 0};
    set_fields(problem, EXPERTS_FIELD_ID_BYTES, fields, COUNT(fields));
    return TW_OK;
}

static tw_status settle_experts(Problem* problem) {
    int64_t sizes[5];
    int layout, gating, ids_dtype, weights_dtype, down_bias_dtype;
    for (int i = 0; i < COUNT(sizes); ++i) TRY(whole_number(problem, EXPERTS_TOKENS + i, 0, 0, 0, &sizes[i]));
    const int64_t tokens = sizes[0], experts = sizes[1], top = sizes[2], hidden = sizes[3], intermediate = sizes[4];
    set_fields(problem, EXPERTS_FIELD_TOKENS, sizes, COUNT(sizes));
    TRY(check_limit("experts", experts, MOST_GROUPS));
    TRY(check_limit("tokens times top", times(tokens, larger(top, 1)), MOST_ROWS));
    TRY(settle_expert_types(problem, &ids_dtype, &weights_dtype, &down_bias_dtype));
    TRY(one_of(problem, EXPERTS_LAYOUT, EXPERT_LAYOUTS, &layout));
    if (!is_given(problem, KEY_EPILOGUE)) set_text(&problem->given, KEY_EPILOGUE, "silu(gate) * up");
    TRY(settle_epilogue(problem, false));
    TRY(settle_gating(problem, EXPERTS_GATING, &gating));
    Storage storage;
    TRY(settle_storage(problem, larger(hidden, intermediate), &storage));
    if (storage.code) layout = place_among("rr", EXPERT_LAYOUTS);

    const int64_t columns = problem->is_gated ? 2 * intermediate : intermediate;
    Array arrays[] = {
        {.name = "x", .rank = 2, .dtype = problem->dtype, .shape = {tokens, hidden}},
        {.name = "gate_up", .rank = 3, .dtype = problem->dtype, .shape = {experts, hidden, columns}},
        {.name = "down", .rank = 3, .dtype = problem->dtype, .shape = {experts, intermediate, hidden}},
        {.name = "out", .rank = 2, .dtype = problem->out_dtype, .shape = {tokens, hidden}},
        {.name = "ids", .rank = 2, .dtype = ids_dtype, .shape = {tokens, top}},
        {.name = "weights", .rank = 2, .dtype = weights_dtype, .shape = {tokens, top}},
    };
    for (int which = 0, field = EXPERTS_FIELD_X_STRIDE_M; which < COUNT(arrays); field += arrays[which++].rank) {
        Array* array = &arrays[which];
        const bool is_matrix = array->rank == 3, is_quantised = is_matrix && storage.code;
        TRY(settle_expert_array(problem, which, !is_matrix || EXPERT_LAYOUTS[layout][which - 1] == 'r', is_quantised,
                                array));
        set_fields(problem, field, array->strides, array->rank);
        TRY(is_quantised
                ? add_weight(problem, &storage, EXPERT_MATRICES[which - 1], experts, array->shape[1], array->shape[2])
                : add_array(problem, array));
    }
    if (has_bias(problem)) TRY(add_vector(problem, "bias", times(experts, columns), problem->bias_dtype));
    if (is_on(problem, EXPERTS_DOWN_BIAS))
        TRY(add_vector(problem, "down_bias", times(experts, hidden), down_bias_dtype));

    const double mean = (double)ceil_divide(tokens * top, larger(experts, 1));
    memcpy(problem->gemm_sizes, (double[]){(double)experts, mean, (double)columns, (double)hidden},
           sizeof problem->gemm_sizes);
    problem->neighbourhood[0] = layout;
    const Array row = {.rank = 1, .shape = {intermediate}};  // no operand varies from row to row
    const OperandRules rules = {
        .axes = {[COLUMN] = 1, [ROW] = -1, [FULL] = -1}, .strides = {[COLUMN] = {1}}, .result = &row};
    return finish_problem(problem, &rules, intermediate, GATINGS[gating]);
}

// The formula decides the shapes, so there is no problem without it.
static void keep_formula(const Problem* problem, Statement* plain) { *plain = problem->given; }

// They depend on the weights and the formula alone, since every instance takes any other arrays.
static bool experts_probes(const Problem* problem, int round, Probes* probes) {
    static const int USUAL[] = {EXPERTS_X_STRIDES, EXPERTS_IDS_STRIDES, EXPERTS_WEIGHTS_STRIDES, EXPERTS_OUT_STRIDES};
    const int64_t top = larger((int64_t)problem->fields[EXPERTS_FIELD_TOP], 1);
    const int64_t tokens[] = {INVARIANT_MEAN * (int64_t)problem->fields[EXPERTS_FIELD_EXPERTS] / top + 1, 1,
                              smaller(100003, MOST_ROWS / top)};
    probes->is_general = true;
    for (probes->count = 0; probes->count < COUNT(tokens); ++probes->count) {
        Statement* probe = &probes->problems[probes->count];
        *probe = problem->given;
        for (int i = 0; i < COUNT(USUAL); ++i) unset(probe, USUAL[i]);
        set_integer(probe, EXPERTS_TOKENS, tokens[probes->count]);
        set_integer(probe, EXPERTS_ALIGN_X, FULL_ALIGNMENT);
        set_integer(probe, EXPERTS_ALIGN_OUT, FULL_ALIGNMENT);
    }
    return round == 0;
}

static tw_status read_experts_call(const void* arguments, Call* call) {
    static const char* const NAMES[] = {"x", "gate_up", "down", "out", "ids", "weights"};
    tw_experts_args args;
    TRY(copy_struct(arguments, &args, sizeof args,
                    offsetof(tw_experts_args, operand_count) + sizeof args.operand_count));
    call->options = args.options;
    const int64_t sizes[] = {args.tokens, args.experts, args.top, args.hidden, args.intermediate};
    for (int i = 0; i < COUNT(sizes); ++i) give_size(call, EXPERTS_TOKENS + i, sizes[i]);
    give_text(call, KEY_DTYPE, args.dtype);
    give_text(call, KEY_OUT_DTYPE, args.out_dtype);
    give_text(call, KEY_PRECISION, args.precision);
    give_text(call, EXPERTS_LAYOUT, args.layout);
    give_text(call, EXPERTS_IDS_DTYPE, args.ids_dtype);
    give_text(call, EXPERTS_WEIGHTS_DTYPE, args.weights_dtype);
    const void* addresses[] = {args.x, args.gate_up, args.down, args.out, args.ids, args.weights};
    const int64_t* strides[] = {args.x_strides,   args.gate_up_strides, args.down_strides,
                                args.out_strides, args.ids_strides,     args.weights_strides};
    for (int which = 0; which < COUNT(NAMES); ++which) {
        const int align = give_buffer(call, NAMES[which], addresses[which]);
        if (which <= EXPERT_OUT) give_integer(call, EXPERTS_ALIGN_X + which, align, FULL_ALIGNMENT);
        give_sizes(call, EXPERTS_X_STRIDES + which, strides[which],
                   which == EXPERT_GATE_UP || which == EXPERT_DOWN ? 3 : 2);
    }
    if (args.gate_up_weight || args.down_weight) {
        // The formula has not been read yet. A gate's second half is checked with the addresses, by the arrays' sizes.
        const bool is_narrow = args.gate_up_weight && args.gate_up_weight->n == args.intermediate;
        const int64_t columns = times(args.intermediate, is_narrow ? 1 : 2);
        const tw_weight* longer = args.hidden >= args.intermediate ? args.gate_up_weight : args.down_weight;
        TRY(give_weight(call, EXPERT_MATRICES[0], args.gate_up_weight, longer, args.experts, args.hidden, columns));
        TRY(give_weight(call, EXPERT_MATRICES[1], args.down_weight, longer, args.experts, args.intermediate,
                        args.hidden));
    }
    give_bias(call, args.bias, args.bias_dtype);
    give_buffer(call, "down_bias", args.down_bias);
    give_integer(call, EXPERTS_DOWN_BIAS, args.down_bias != NULL, 0);
    give_text(call, EXPERTS_DOWN_BIAS_DTYPE, args.down_bias ? args.down_bias_dtype : NULL);
    give_text(call, EXPERTS_GATING, args.gating);
    return give_formula(call, args.epilogue, args.operands, args.operand_count, 1);
}

static const OperationCode experts_code = {.settle = settle_experts,
                                           .drop_formula = keep_formula,
                                           .invariance_probes = experts_probes,
                                           .read_call = read_experts_call};

tw_status tw_experts(const tw_library* library, const tw_experts_args* args) {
    return forward_call(library, "experts", args);
}
