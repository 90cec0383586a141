// The C side of the matrix product. It follows tilewright/ops/gemm/problem.py.

static const char* const GEMM_LAYOUTS[] = {"rrr", "rrc", "rcr", "rcc", "crr", "crc", "ccr", "ccc", NULL};
static const char* const GEMM_SCALES[] = {"none", "scalar", "vector", "block", NULL};
enum { NO_SCALE, SCALAR_SCALE, VECTOR_SCALE, BLOCK_SCALE };
static const char* const SCALE_NAMES[] = {"scale_a", "scale_b"};
static const char* const PART_NAMES[][WEIGHT_ARRAYS] = {
    // the parts of a quantised B share one order
    WEIGHT_NAMES("b"),
    {"b1", "b1_scales", "b1_zeros"},
    {"b2", "b2_scales", "b2_zeros"},
};
enum { MATRIX_A, MATRIX_B, MATRIX_C };  // the keys and the fields of these three stand in this order

static bool is_row_major(int layout, int matrix) { return GEMM_LAYOUTS[layout][matrix] == 'r'; }

static void dense_matrix(const int64_t* shape, bool is_by_rows, int64_t* strides) {
    dense_strides(shape, is_by_rows ? (const int[]){0, 1, 2} : (const int[]){0, 2, 1}, 3, strides);
}

static tw_status settle_gate(Problem* problem, int64_t n, int* gating) {
    TRY(settle_gating(problem, GEMM_GATING, gating));
    if (!problem->is_gated) return TW_OK;
    if (n % 2) return invalid("a gate splits the columns in two, so n must be even, not %" PRId64, n);
    return problem->fields[FIELD_BETA] != 0
               ? invalid("with a gate, beta must be 0; pass out as an operand of the formula")
               : TW_OK;
}

static tw_status settle_parts(Problem* problem, int64_t n, int64_t* widths, int* count) {
    int64_t sum = 0;
    *count = problem->given.values[GEMM_PARTS].count;
    for (int i = 0; i < *count && i < COUNT(PART_NAMES); ++i) {
        TRY(whole_number(problem, GEMM_PARTS, i, 0, 0, &widths[i]));
        sum += widths[i];
    }
    if (*count && (*count > COUNT(PART_NAMES) || sum != n))
        return invalid("parts are up to 3 widths that add up to n = %" PRId64, n);
    for (int part = 1; part < COUNT(PART_NAMES); ++part) {
        const int given = problem->given.values[GEMM_B1_STRIDES + part - 1].count;
        if (given && (part >= *count || given != 3))
            return invalid("%s_strides needs %d parts, and has 3 values: for the batch, k and n", *PART_NAMES[part],
                           part + 1);
    }
    if (!*count) widths[(*count)++] = n;
    return TW_OK;
}

// A quantised matrix only stands for its stored arrays, which are added apart.
static tw_status add_matrix(Problem* problem, Array* array) {
    if (!*problem->weight || *array->name != 'b') return add_array(problem, array);
    keep_used_strides(array->shape, array->rank, array->strides);
    return TW_OK;
}

// A quantised B is dense and row-major, and fully aligned.
static tw_status settle_weight(Problem* problem, int64_t batch, int64_t k, const int64_t* widths, int parts,
                               int* layout) {
    const int keys[] = {GEMM_LDB, GEMM_INCB, GEMM_STRIDE_B};
    const int64_t dense[] = {widths[0], 1, times(k, widths[0])};
    bool is_dense = true;
    for (int i = 0; i < COUNT(keys); ++i) {
        const int64_t value = is_given(problem, keys[i]) ? problem->given.values[keys[i]].integers[0] : dense[i];
        is_dense &= value == dense[i] || (keys[i] == GEMM_STRIDE_B && !value);
    }
    for (int part = 1; part < parts; ++part) {
        const int key = GEMM_B1_STRIDES + part - 1;
        int64_t shape[] = {batch, k, widths[part]}, usual[3], strides[3];
        dense_matrix(shape, is_row_major(*layout, MATRIX_B), usual);
        for (int axis = 0; axis < 3; ++axis)
            TRY(whole_number(problem, key, axis, -MOST_ELEMENTS, usual[axis], &strides[axis]));
        keep_used_strides(shape, 3, usual);
        keep_used_strides(shape, 3, strides);
        is_dense &= !memcmp(usual, strides, sizeof usual);
        unset(&problem->given, key);
    }
    *layout &= ~2;
    set_integer(&problem->given, GEMM_ALIGN_B, FULL_ALIGNMENT);
    return is_dense ? TW_OK
                    : invalid("a quantised weight has no strides to give, except stride_b=0 if a batch shares it");
}

// Keys that make no difference are dropped. Gives the stride between matrices, used or not.
static tw_status settle_matrix(Problem* problem, int matrix, bool is_by_rows, Array* array, int64_t* between) {
    const int64_t lines = array->shape[is_by_rows ? 1 : 2], length = array->shape[is_by_rows ? 2 : 1];
    int64_t inc, ld, stride, align;
    TRY(whole_number(problem, GEMM_INCA + matrix, 0, -MOST_ELEMENTS, 1, &inc));
    TRY(whole_number(problem, GEMM_LDA + matrix, 0, -MOST_ELEMENTS, 0, &ld));
    TRY(whole_number(problem, GEMM_STRIDE_A + matrix, 0, -MOST_ELEMENTS, 0, &stride));
    if (length <= 1) unset(&problem->given, GEMM_INCA + matrix), inc = 1;
    if (lines <= 1) unset(&problem->given, GEMM_LDA + matrix);
    if (array->shape[0] <= 1) unset(&problem->given, GEMM_STRIDE_A + matrix);
    if (!is_given(problem, GEMM_LDA + matrix)) ld = times(length, llabs(inc));
    if (!is_given(problem, GEMM_STRIDE_A + matrix)) stride = times(lines, llabs(ld));
    const int align_key = is_given(problem, GEMM_ALIGN_A + matrix) ? GEMM_ALIGN_A + matrix : GEMM_ALIGN;
    TRY(whole_number(problem, align_key, 0, 1, FULL_ALIGNMENT, &align));
    TRY(alignment(key_name(problem, align_key), align, array->dtype, &array->align));
    memcpy(array->strides, (int64_t[]){stride, is_by_rows ? ld : inc, is_by_rows ? inc : ld}, 3 * sizeof(int64_t));
    *between = stride;
    TRY(add_matrix(problem, array));
    set_fields(problem, GEMM_FIELD_A_STRIDE_BATCH + 3 * matrix, array->strides, 3);
    problem->fields[GEMM_FIELD_A_ALIGN + matrix] = array->align;
    return TW_OK;
}

static tw_status settle_later_part(Problem* problem, int part, int64_t width, bool is_by_rows, Array array) {
    const int key = GEMM_B1_STRIDES + part - 1;
    int64_t dense[3];
    array.name = *PART_NAMES[part];
    array.shape[2] = width;
    dense_matrix(array.shape, is_by_rows, dense);
    for (int axis = 0; axis < 3; ++axis)
        TRY(whole_number(problem, key, axis, -MOST_ELEMENTS, dense[axis], &array.strides[axis]));
    TRY(add_matrix(problem, &array));
    if (!product_of(array.shape, 3)) unset(&problem->given, key);
    set_fields(problem, GEMM_FIELD_B1_STRIDE_BATCH + 3 * (part - 1), array.strides, 3);
    problem->fields[GEMM_FIELD_B_COLUMNS + part] = (double)width;
    return TW_OK;
}

static tw_status settle_block_scale(Problem* problem, int matrix, int64_t matrices, int64_t length) {
    const char* name = SCALE_NAMES[matrix];
    if (!DTYPES[problem->dtype].is_fp8)
        return invalid("%s=block is for fp8 inputs, not %s", name, DTYPES[problem->dtype].name);
    if (matrix == MATRIX_B && *problem->weight)
        return invalid("an imported weight holds its own block scales; leave scale_b out");
    const int64_t blocks = ceil_divide((int64_t)problem->fields[GEMM_FIELD_K], SCALE_BLOCK);
    Array array = {.name = name, .rank = 3, .dtype = DTYPE_F32, .align = 4, .shape = {matrices, length, blocks}};
    if (matrix == MATRIX_B) array.shape[1] = blocks, array.shape[2] = ceil_divide(length, SCALE_BLOCK);
    int64_t dense[3];
    dense_matrix(array.shape, true, dense);
    for (int axis = 0; axis < 3; ++axis)
        TRY(whole_number(problem, GEMM_SCALE_A_STRIDES + matrix, axis, -MOST_ELEMENTS, dense[axis],
                         &array.strides[axis]));
    TRY(add_array(problem, &array));
    set_fields(problem, GEMM_FIELD_SCALE_A_STRIDE_BATCH + 3 * matrix, array.strides, 3);
    problem->neighbourhood[1] = 1;
    problem->fields[GEMM_FIELD_BLOCK_SCALES] = 1;
    return TW_OK;
}

static tw_status settle_scale(Problem* problem, int matrix, int64_t matrices, int64_t length) {
    const char* name = SCALE_NAMES[matrix];
    const int strides = problem->given.values[GEMM_SCALE_A_STRIDES + matrix].count;
    int kind;
    TRY(one_of(problem, GEMM_SCALE_A + matrix, GEMM_SCALES, &kind));
    problem->fields[GEMM_FIELD_SCALE_A_KIND + matrix] = kind;
    if (kind && !DTYPES[problem->dtype].has_scales)
        return invalid("%s is for 8-bit inputs, not %s; use alpha", name, DTYPES[problem->dtype].name);
    if (strides && (kind != BLOCK_SCALE || strides != 3))
        return invalid("%s_strides needs %s=block, and has 3 values: for the batch, the rows and the columns", name,
                       name);
    if (kind == BLOCK_SCALE) return settle_block_scale(problem, matrix, matrices, length);
    return kind ? add_vector(problem, name, kind == SCALAR_SCALE ? 1 : length, DTYPE_F32) : TW_OK;
}

// Block scales need kernels of their own, so a probe has them too.
static void keep_block_scales(const Problem* problem, Statement* probe) {
    for (int matrix = MATRIX_A; matrix <= MATRIX_B; ++matrix)
        if (problem->fields[GEMM_FIELD_SCALE_A_KIND + matrix] == BLOCK_SCALE)
            set_text(probe, GEMM_SCALE_A + matrix, GEMM_SCALES[BLOCK_SCALE]);
}

// What `finish_problem` needs, and the stride between B's matrices.
typedef struct {
    OperandRules rules;
    const char* gating;
    int64_t b_stride;
} Product;

// All but the last step. B has a matrix for each of the `groups`, or as many as the batch says if that is -1.
static tw_status settle_product(Problem* problem, int64_t groups, Product* product) {
    int64_t sizes[4], widths[COUNT(PART_NAMES)], between[3];
    int layout, gating, parts;
    for (int i = 0; i < 4; ++i) TRY(whole_number(problem, GEMM_M + i, 0, 0, 1, &sizes[i]));
    const int64_t m = sizes[0], n = sizes[1], k = sizes[2], batch = sizes[3];
    set_fields(problem, GEMM_FIELD_M, sizes, 4);
    TRY(settle_types(problem));
    TRY(one_of(problem, GEMM_LAYOUT, GEMM_LAYOUTS, &layout));
    TRY(finite_number(problem, GEMM_ALPHA, 1, &problem->fields[FIELD_ALPHA]));
    TRY(finite_number(problem, GEMM_BETA, 0, &problem->fields[FIELD_BETA]));
    TRY(settle_epilogue(problem, true));
    TRY(settle_gate(problem, n, &gating));
    TRY(settle_parts(problem, n, widths, &parts));
    Storage storage;
    TRY(settle_storage(problem, k, &storage));
    if (storage.code) TRY(settle_weight(problem, batch, k, widths, parts, &layout));
    problem->fields[GEMM_FIELD_PARTS] = parts;
    problem->fields[GEMM_FIELD_B_COLUMNS] = (double)widths[0];

    Array matrices[] = {
        {.name = "a", .rank = 3, .dtype = problem->dtype, .shape = {batch, m, k}},
        {.name = "b", .rank = 3, .dtype = problem->dtype, .shape = {batch, k, widths[0]}},
        {.name = "out", .rank = 3, .dtype = problem->out_dtype, .shape = {batch, m, problem->is_gated ? n / 2 : n}},
    };
    for (int i = 0; i < COUNT(matrices); ++i)
        TRY(settle_matrix(problem, i, is_row_major(layout, i), &matrices[i], &between[i]));
    for (int i = 1; i < parts; ++i)
        TRY(settle_later_part(problem, i, widths[i], is_row_major(layout, MATRIX_B), matrices[MATRIX_B]));
    const int64_t weight_matrices = groups >= 0 ? groups : between[MATRIX_B] ? batch : smaller(batch, 1);
    for (int i = 0; storage.code && i < parts; ++i)
        TRY(add_weight(problem, &storage, PART_NAMES[i], weight_matrices, k, widths[i]));
    if (has_bias(problem)) TRY(add_vector(problem, "bias", n, problem->bias_dtype));
    TRY(settle_scale(problem, MATRIX_A, batch, m));
    TRY(settle_scale(problem, MATRIX_B, groups >= 0 ? groups : batch, n));

    memcpy(problem->gemm_sizes, (double[]){(double)batch, (double)m, (double)n, (double)k}, sizeof problem->gemm_sizes);
    problem->neighbourhood[0] = layout;
    OperandRules rules = {
        .axes = {[COLUMN] = 5, [ROW] = 3, [FULL] = 7},
        .strides = {[COLUMN] = {0, 0, 1}, [ROW] = {0, 1, 0}},
        .fields = {0, 1, 2},
    };
    dense_matrix(matrices[MATRIX_C].shape, is_row_major(layout, MATRIX_C), rules.strides[FULL]);
    *product = (Product){rules, GATINGS[gating], between[MATRIX_B]};
    return TW_OK;
}

static tw_status settle_gemm(Problem* problem) {
    Product product;
    TRY(settle_product(problem, -1, &product));
    return finish_problem(problem, &product.rules, (int64_t)problem->fields[GEMM_FIELD_K], product.gating);
}

static void drop_gate(const Problem* problem, Statement* plain) {
    if (!problem->is_gated) return;
    unset(plain, GEMM_GATING);
    unset(plain, GEMM_LDC);
    unset(plain, GEMM_STRIDE_C);
    if (problem->fields[GEMM_FIELD_PARTS] == 1) return;
    // A gate's two halves run alike whether they are one matrix or two.
    static const int OF_PARTS[] = {GEMM_LDB, GEMM_STRIDE_B, GEMM_PARTS, GEMM_B1_STRIDES, GEMM_B2_STRIDES};
    for (int i = 0; i < COUNT(OF_PARTS); ++i) unset(plain, OF_PARTS[i]);
}

// They depend on B and the formula alone. The first round asks for an instance that takes any A and any output.
static bool gemm_probes(const Problem* problem, int round, Probes* probes) {
    static const int KEPT[] = {GEMM_N,     GEMM_K,          GEMM_LDB,        GEMM_INCB,
                               GEMM_PARTS, GEMM_B1_STRIDES, GEMM_B2_STRIDES, GEMM_GATING};
    static const int64_t ROWS[] = {67, 1, 100003, 67};
    static const int LAYOUTS[] = {0, 0, 4, 1, 5};  // of a and c: rr twice, cr, rc and cc
    if (round == COUNT(LAYOUTS)) return false;
    const int64_t lda = 6 * (int64_t)problem->fields[GEMM_FIELD_K] + 3,
                  ldc = 6 * (int64_t)problem->fields[GEMM_FIELD_N] + 3;
    probes->is_general = round == 0;
    probes->count = probes->is_general ? 4 : 3;
    for (int i = 0; i < probes->count; ++i) {
        Statement* probe = &probes->problems[i];
        start_probe(problem, KEPT, COUNT(KEPT), probe);
        keep_block_scales(problem, probe);
        set_integer(probe, GEMM_M, smaller(ROWS[i], larger(MOST_ELEMENTS / larger(lda, ldc), 1)));
        set_integer(probe, GEMM_ALIGN_B, (int64_t)problem->fields[GEMM_FIELD_B_ALIGN]);
        set_text(probe, GEMM_LAYOUT, GEMM_LAYOUTS[LAYOUTS[round] | (problem->neighbourhood[0] & 2)]);
    }
    for (int matrix = MATRIX_A; probes->is_general && matrix <= MATRIX_C; matrix += 2) {
        set_integer(&probes->problems[3], GEMM_INCA + matrix, 3);
        set_integer(&probes->problems[3], GEMM_LDA + matrix, matrix == MATRIX_A ? lda : ldc);
        set_integer(&probes->problems[3], GEMM_ALIGN_A + matrix, 1);
    }
    return true;
}

static void give_matrix(Call* call, int matrix, int64_t ld, int64_t inc, int64_t align) {
    give_integer(call, GEMM_LDA + matrix, ld, TW_DEFAULT);
    give_integer(call, GEMM_INCA + matrix, inc, 1);
    give_integer(call, GEMM_ALIGN_A + matrix, align, FULL_ALIGNMENT);
}

static void give_scale(Call* call, int matrix, const float* scale, const char* kind, const int64_t* strides) {
    give_buffer(call, SCALE_NAMES[matrix], scale);
    give_text(call, GEMM_SCALE_A + matrix, kind);
    give_sizes(call, GEMM_SCALE_A_STRIDES + matrix, strides, 3);
}

static tw_status read_gemm_call(const void* arguments, Call* call) {
    tw_gemm_args args;
    TRY(copy_struct(arguments, &args, sizeof args, offsetof(tw_gemm_args, weights) + sizeof args.weights));
    if (args.part_count > COUNT(PART_NAMES)) return invalid("B has at most 3 parts, not %zu", args.part_count);
    call->options = args.options;
    give_size(call, GEMM_M, args.m);
    give_size(call, GEMM_N, args.n);
    give_size(call, GEMM_K, args.k);
    give_integer(call, GEMM_BATCH, args.batch, 1);
    give_text(call, KEY_DTYPE, args.dtype);
    give_text(call, KEY_OUT_DTYPE, args.out_dtype);
    give_text(call, KEY_PRECISION, args.precision);
    give_text(call, GEMM_LAYOUT, args.layout);
    const int later_align = (int)smaller(give_buffer(call, "b1", args.b1), give_buffer(call, "b2", args.b2));
    give_matrix(call, MATRIX_A, args.lda, args.inca, give_buffer(call, "a", args.a));
    give_matrix(call, MATRIX_B, args.ldb, args.incb, smaller(give_buffer(call, "b", args.b), later_align));
    give_matrix(call, MATRIX_C, args.ldc, args.incc, give_buffer(call, "out", args.out));
    if (args.weights[0] && args.weights[0]->matrices == 1 && args.batch != 1 && args.stride_b == TW_DEFAULT)
        args.stride_b = 0;
    for (size_t part = 0; part < COUNT(PART_NAMES); ++part) {
        if (!args.weights[part] && (!args.weights[0] || part >= args.part_count)) continue;
        const int64_t width = args.part_count ? args.parts[part] : args.n;
        TRY(give_weight(call, PART_NAMES[part], args.weights[part], args.weights[0], args.stride_b ? args.batch : 1,
                        args.k, width));
    }
    give_integer(call, GEMM_STRIDE_A, args.stride_a, TW_DEFAULT);
    give_integer(call, GEMM_STRIDE_B, args.stride_b, TW_DEFAULT);
    give_integer(call, GEMM_STRIDE_C, args.stride_c, TW_DEFAULT);
    give_real(call, GEMM_ALPHA, args.alpha, 1);
    give_real(call, GEMM_BETA, args.beta, 0);
    give_bias(call, args.bias, args.bias_dtype);
    give_text(call, KEY_ACTIVATION, args.activation);
    give_scale(call, MATRIX_A, args.scale_a, args.scale_a_kind, args.scale_a_strides);
    give_scale(call, MATRIX_B, args.scale_b, args.scale_b_kind, args.scale_b_strides);
    give_sizes(call, GEMM_PARTS, args.parts, (int)args.part_count);
    give_sizes(call, GEMM_B1_STRIDES, args.b1_strides, 3);
    give_sizes(call, GEMM_B2_STRIDES, args.b2_strides, 3);
    give_text(call, GEMM_GATING, args.gating);
    return give_formula(call, args.epilogue, args.operands, args.operand_count, 3);
}

static const OperationCode gemm_code = {
    .settle = settle_gemm, .drop_formula = drop_gate, .invariance_probes = gemm_probes, .read_call = read_gemm_call};

tw_status tw_gemm(const tw_library* library, const tw_gemm_args* args) { return forward_call(library, "gemm", args); }
