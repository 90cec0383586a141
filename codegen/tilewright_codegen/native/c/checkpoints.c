// Says where each format of checkpoint keeps its codes, scales and zeros. It follows tilewright/weights/formats.py.

enum { T_I32, T_U32, T_I64, T_F32, T_F16, T_BF16, T_U8, T_I8, T_E4M3, T_E8M0, T_E2M1_PAIR };
static const struct {
    const char *name, *other_name;
    int size;
} TENSOR_TYPES[] = {
    {"i32", "int32", 4},
    {"u32", "uint32", 4},
    {"i64", "int64", 8},
    {"f32", "float32", 4},
    {"f16", "float16", 2},
    {"bf16", "bfloat16", 2},
    {"u8", "uint8", 1},
    {"i8", "int8", 1},
    {"f8e4m3", "float8e4m3fn", 1},
    {"f8e8m0", "float8e8m0fnu", 1},
    {"f4e2m1x2", "float4e2m1fnx2", 1},
};
enum {
    WORDS = 1 << T_I32 | 1 << T_U32,
    INDICES = 1 << T_I32 | 1 << T_I64,
    REALS = 1 << T_F32 | 1 << T_F16 | 1 << T_BF16
};
enum { MX_BLOCK = 32, FP8_BLOCK = 128, USUAL_GROUP_MULTIPLE = 16 };

// A tensor as a matrix with a column for each output. A step along an axis covers 2^shift rows or columns.
// With `bits`, those are packed in an element; without, they share it.
typedef struct {
    const unsigned char* data;
    int type, bits, row_shift, column_shift;
    int64_t row_step, column_step;
    bool is_interleaved;  // as AWQ packs
} View;

// What every format is read into. `zeros` and `groups`, which gives the group of each k, may have no data.
typedef struct {
    const Code* code;
    int64_t k, n, group;
    View codes, scales, zeros, groups;
    unsigned code_flip, zero_offset;
} Quantised;

// The view of one expert, if `leading` is 1.
typedef struct {
    const char* format;
    const tw_tensor* tensors;
    size_t count;
    int64_t group, experts, expert;
    int leading;
} Checkpoint;

static int64_t element_at(const View* view, int64_t row, int64_t column) {
    const int64_t index =
        (row >> view->row_shift) * view->row_step + (column >> view->column_shift) * view->column_step;
    const unsigned char* at = view->data + index * TENSOR_TYPES[view->type].size;
    union {
        int64_t i64;
        int32_t i32;
        uint16_t u16;
    } value;
    switch (TENSOR_TYPES[view->type].size) {
    case 8: return memcpy(&value, at, 8), value.i64;
    case 4: return memcpy(&value, at, 4), value.i32;
    case 2: return memcpy(&value, at, 2), value.u16;
    default: return *at;
    }
}

// Where a code stands in a word of the repacked form.
static int paired_shift(int place, int bits) { return place / 2 * bits + place % 2 * 16; }

static unsigned code_at(const View* view, int64_t row, int64_t column) {
    const int place =
        (int)(view->row_shift ? row & ((1 << view->row_shift) - 1) : column & ((1 << view->column_shift) - 1));
    const int shift = view->is_interleaved ? paired_shift(place, view->bits) : place * view->bits;
    return (uint32_t)element_at(view, row, column) >> shift & ((1u << view->bits) - 1);
}

static const tw_tensor* find_tensor(const Checkpoint* from, const char* name) {
    for (size_t i = 0; i < from->count; ++i)
        if (!strcmp(from->tensors[i].name, name)) return &from->tensors[i];
    return NULL;
}

// A length of one matrix's part of a tensor. Where it lacks the axis, `take` then says so.
static int64_t length_of(const Checkpoint* from, const char* name, int axis) {
    const tw_tensor* tensor = find_tensor(from, name);
    return (size_t)(from->leading + axis) < tensor->rank ? tensor->shape[from->leading + axis] : 1;
}

static bool has_shape(const tw_tensor* tensor, int skipped, int rank, const int64_t* shape) {
    return tensor->rank == (size_t)(skipped + rank) &&
           !memcmp(tensor->shape + skipped, shape, (size_t)rank * sizeof *shape);
}

enum {
    AS_IS = 0,
    TURNED = 1,
    SHARED = 2
};  // a turned tensor has a row for each output; a shared one may lack the experts

static tw_status take(const Checkpoint* from, const char* name, int types, int rank, const int64_t* shape, int how,
                      View* view) {
    const tw_tensor* tensor = find_tensor(from, name);
    *view = (View){.type = -1};
    for (int type = 0; type < COUNT(TENSOR_TYPES); ++type)
        if (types >> type & 1 && (spells(tensor->dtype, TENSOR_TYPES[type].name, "_") ||
                                  spells(tensor->dtype, TENSOR_TYPES[type].other_name, "_")))
            view->type = type;
    if (view->type < 0)
        return invalid("%s: %s must be of a type such as %s, not %.60s", from->format, name,
                       TENSOR_TYPES[__builtin_ctz(types)].name, tensor->dtype);
    const bool is_own =
        has_shape(tensor, from->leading, rank, shape) && (!from->leading || tensor->shape[0] == from->experts);
    if (!is_own && !(how & SHARED && has_shape(tensor, 0, rank, shape))) {
        char text[256];
        Writer writer = writer_on(text, sizeof text);
        write_integers(&writer, tensor->shape, (int)tensor->rank, ", ");
        write_format(&writer, "), where (");
        if (from->leading) write_format(&writer, "%" PRId64 ", ", from->experts);
        write_integers(&writer, shape, rank, ", ");
        return invalid("%s: %s has shape (%s) is needed", from->format, name, text);
    }
    const int64_t line = rank > 1 ? product_of(shape + 1, rank - 1) : 1;
    view->data = (const unsigned char*)tensor->data +
                 is_own * from->expert * product_of(shape, rank) * TENSOR_TYPES[view->type].size;
    view->row_step = how & TURNED ? 1 : line;
    view->column_step = how & TURNED ? line : 1;
    return TW_OK;
}

// The same for a tensor of codes, which are packed along the rows or else along the columns of the view.
static tw_status take_codes(const Checkpoint* from, const char* name, int types, int64_t lines, int64_t length, int how,
                            int bits, bool along_rows, View* view) {
    TRY(take(from, name, types, 2, (int64_t[]){lines, length}, how, view));
    view->bits = bits;
    *(along_rows ? &view->row_shift : &view->column_shift) = __builtin_ctz(8 * TENSOR_TYPES[view->type].size / bits);
    return TW_OK;
}

static const Code* find_code(const char* name) {
    const Code* code = CODES;
    while (strcmp(code->names[0], name)) ++code;
    return code;
}

// The integer code of which so many fill so many words. If there is none, the shapes are checked against u4.
static const Code* integer_code(int64_t count, int64_t words) {
    return find_code(ceil_divide(count, 8) != words && ceil_divide(count, 4) == words ? "u8" : "u4");
}

// The size of a group follows from their count. The last may be short.
static tw_status take_scales_by_group(const Checkpoint* from, const char* name, int how, Quantised* matrix) {
    const int64_t count = length_of(from, name, how == TURNED), k = matrix->k;
    matrix->group = from->group > 0 ? from->group : k;
    for (int64_t size = LEAST_GROUP; !from->group && ceil_divide(k, matrix->group) != count && size < k; size *= 2)
        matrix->group = size;
    // Two groups in 192 may be 128 and 64, or both 96. Of the formats, only GPTQ is written with a short one.
    if (!from->group && strncmp(from->format, "gptq", 4) && k % (count * USUAL_GROUP_MULTIPLE) == 0)
        matrix->group = k / count;
    const int64_t groups = ceil_divide(k, matrix->group);
    return take(from, name, REALS, 2, how == TURNED ? (int64_t[]){matrix->n, groups} : (int64_t[]){groups, matrix->n},
                how, &matrix->scales);
}

// Or one for them all.
static tw_status take_scales_by_output(const Checkpoint* from, Quantised* matrix) {
    const int rank = (int)smaller(larger((int64_t)find_tensor(from, "weight_scale")->rank - from->leading, 0), 2);
    const int64_t count = length_of(from, "weight_scale", 0) == 1 ? 1 : matrix->n;
    TRY(take(from, "weight_scale", REALS, rank, (int64_t[]){count, 1}, TURNED, &matrix->scales));
    matrix->scales.column_step = count > 1;
    matrix->group = matrix->k;
    return TW_OK;
}

static tw_status take_groups(const Checkpoint* from, const char* name, Quantised* matrix) {
    return find_tensor(from, name) ? take(from, name, INDICES, 1, &matrix->k, SHARED, &matrix->groups) : TW_OK;
}

static tw_status read_gptq_v2(const Checkpoint* from, Quantised* matrix) {
    const int64_t rows = length_of(from, "qweight", 0), n = matrix->n = length_of(from, "qweight", 1);
    matrix->code = integer_code(n, length_of(from, "qzeros", 1));
    const int bits = matrix->code->bits, per_word = 32 / bits;
    const tw_tensor* groups = find_tensor(from, "g_idx");
    const int64_t listed = groups && groups->rank ? groups->shape[groups->rank - 1] : 0;
    matrix->k = ceil_divide(listed, per_word) == rows ? listed : rows * per_word;
    TRY(take_codes(from, "qweight", WORDS, rows, n, AS_IS, bits, true, &matrix->codes));
    TRY(take_groups(from, "g_idx", matrix));
    TRY(take_scales_by_group(from, "scales", AS_IS, matrix));
    return take_codes(from, "qzeros", WORDS, ceil_divide(matrix->k, matrix->group), ceil_divide(n, per_word), AS_IS,
                      bits, false, &matrix->zeros);
}

static tw_status read_gptq(const Checkpoint* from, Quantised* matrix) {
    matrix->zero_offset = 1;
    return read_gptq_v2(from, matrix);
}

static tw_status read_awq(const Checkpoint* from, Quantised* matrix) {
    const int64_t k = length_of(from, "qweight", 0), width = length_of(from, "qweight", 1);
    *matrix = (Quantised){.code = find_code("u4"), .k = k, .n = 8 * width};
    TRY(take_codes(from, "qweight", WORDS, k, width, AS_IS, 4, false, &matrix->codes));
    TRY(take_scales_by_group(from, "scales", AS_IS, matrix));
    TRY(take_codes(from, "qzeros", WORDS, ceil_divide(k, matrix->group), width, AS_IS, 4, false, &matrix->zeros));
    matrix->codes.is_interleaved = matrix->zeros.is_interleaved = true;
    return TW_OK;
}

static tw_status read_compressed_tensors(const Checkpoint* from, Quantised* matrix) {
    const tw_tensor* listed = find_tensor(from, "weight_shape");
    const int64_t length = listed->rank && listed->shape[listed->rank - 1] == 2 + from->leading ? 2 + from->leading : 2;
    View sizes;
    TRY(take(from, "weight_shape", INDICES, 1, &length, SHARED, &sizes));
    const int64_t n = matrix->n = element_at(&sizes, length - 2, 0), k = matrix->k = element_at(&sizes, length - 1, 0);
    if (smaller(n, k) < 1 || larger(n, k) > INT32_MAX)
        return invalid("%s: weight_shape must hold n and k", from->format);
    matrix->code = integer_code(k, length_of(from, "weight_packed", 1));
    const int bits = matrix->code->bits, per_word = 32 / bits;
    TRY(take_codes(from, "weight_packed", WORDS, n, ceil_divide(k, per_word), TURNED, bits, true, &matrix->codes));
    const bool is_grouped = find_tensor(from, "weight_scale")->rank >= (size_t)(2 + from->leading);
    TRY(is_grouped ? take_scales_by_group(from, "weight_scale", TURNED, matrix) : take_scales_by_output(from, matrix));
    if (find_tensor(from, "weight_zero_point"))
        TRY(take_codes(from, "weight_zero_point", WORDS, ceil_divide(n, per_word), ceil_divide(k, matrix->group),
                       TURNED, bits, false, &matrix->zeros));
    TRY(take_groups(from, "weight_g_idx", matrix));
    int64_t unset_rows = 0;  // all are -1 until calibration sets them
    while (matrix->groups.data && unset_rows < k && element_at(&matrix->groups, unset_rows, 0) == -1) ++unset_rows;
    if (unset_rows == k) matrix->groups.data = NULL;
    return TW_OK;
}

static tw_status read_mxfp4(const Checkpoint* from, Quantised* matrix) {
    const int64_t n = length_of(from, "blocks", 0), count = length_of(from, "blocks", 1);
    *matrix = (Quantised){.code = find_code("f4e2m1"), .k = count * MX_BLOCK, .n = n, .group = MX_BLOCK};
    TRY(take(from, "blocks", 1 << T_U8 | 1 << T_E2M1_PAIR, 3, (int64_t[]){n, count, MX_BLOCK / 2}, TURNED,
             &matrix->codes));
    matrix->codes.bits = 4;
    matrix->codes.row_shift = 1;
    return take(from, "scales", 1 << T_U8 | 1 << T_E8M0, 2, (int64_t[]){n, count}, TURNED, &matrix->scales);
}

static tw_status take_bytes(const Checkpoint* from, const char* code, int type, Quantised* matrix) {
    *matrix =
        (Quantised){.code = find_code(code), .k = length_of(from, "weight", 1), .n = length_of(from, "weight", 0)};
    matrix->code_flip = (unsigned)matrix->code->usual_zero;
    return take_codes(from, "weight", 1 << type, matrix->n, matrix->k, TURNED, 8, true, &matrix->codes);
}

static tw_status read_fp8_block(const Checkpoint* from, Quantised* matrix) {
    TRY(take_bytes(from, "f8e4m3", T_E4M3, matrix));
    const int64_t blocks[] = {ceil_divide(matrix->n, FP8_BLOCK), ceil_divide(matrix->k, FP8_BLOCK)};
    TRY(take(from, "weight_scale_inv", REALS, 2, blocks, TURNED, &matrix->scales));
    matrix->scales.column_shift = __builtin_ctz(FP8_BLOCK);
    matrix->group = FP8_BLOCK;
    return TW_OK;
}

static tw_status read_fp8(const Checkpoint* from, Quantised* matrix) {
    TRY(take_bytes(from, "f8e4m3", T_E4M3, matrix));
    return take_scales_by_output(from, matrix);
}

static tw_status read_int8(const Checkpoint* from, Quantised* matrix) {
    TRY(take_bytes(from, "u8", T_I8, matrix));
    return take_scales_by_output(from, matrix);
}

// The first tensor holds the codes. It has `rank` axes, or one more for experts. The first `required` must be given.
typedef struct {
    const char* name;
    tw_status (*read)(const Checkpoint*, Quantised*);
    int rank, required;
    const char* tensors[6];
} Format;

static const Format FORMATS[] = {
    {"gptq", read_gptq, 2, 3, {"qweight", "qzeros", "scales", "g_idx"}},
    {"gptq_v2", read_gptq_v2, 2, 3, {"qweight", "qzeros", "scales", "g_idx"}},
    {"awq", read_awq, 2, 3, {"qweight", "qzeros", "scales"}},
    {"compressed_tensors",
     read_compressed_tensors,
     2,
     3,
     {"weight_packed", "weight_scale", "weight_shape", "weight_zero_point", "weight_g_idx"}},
    {"mxfp4", read_mxfp4, 3, 2, {"blocks", "scales"}},
    {"fp8_block", read_fp8_block, 2, 2, {"weight", "weight_scale_inv"}},
    {"fp8", read_fp8, 2, 2, {"weight", "weight_scale"}},
    {"int8", read_int8, 2, 2, {"weight", "weight_scale"}},
};
