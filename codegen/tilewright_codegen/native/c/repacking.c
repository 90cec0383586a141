// Imports a checkpoint's weight on the host, into the bytes that tilewright/weights/packing.py gives.

typedef struct {
    tw_weight weight;
    const tw_library* library;  // this and the above are first in every release
    void* arrays[WEIGHT_ARRAYS];
} ImportedWeight;

static void destroy_weight(tw_weight* weight) {
    ImportedWeight* imported = (ImportedWeight*)weight;
    for (int which = 0; which < WEIGHT_ARRAYS; ++which) free(imported->arrays[which]);
    free(imported);
}

static tw_status find_format(const char* name, const Format** format) {
    char own[64];
    Writer writer = writer_on(own, sizeof own);
    for (const char* at = name; *at; ++at) write_bytes(&writer, *at == '-' ? "_" : at, 1);
    const char* names[COUNT(FORMATS) + 1] = {NULL};
    for (int i = 0; i < COUNT(FORMATS); ++i) names[i] = FORMATS[i].name;
    const int place = place_among(own, names);
    *format = FORMATS + larger(place, 0);
    return place >= 0 ? TW_OK : not_among("a weight's format", name, names);
}

static tw_status check_tensors(const Format* format, Checkpoint* from) {
    for (const tw_tensor* each = from->tensors; each < from->tensors + from->count; ++each) {
        if (!each->name || !each->dtype || !each->data)
            return invalid("a tensor needs a name, a dtype and data, not NULL");
        if (find_name(format->tensors, each->name, strlen(each->name)) < 0)
            return not_among("a tensor's name", each->name, format->tensors);
        bool is_sound = each->rank <= COUNT(each->shape);
        for (size_t axis = 0; is_sound && axis < each->rank; ++axis)
            is_sound = each->shape[axis] > 0 && each->shape[axis] <= INT32_MAX;
        if (!is_sound || product_of(each->shape, (int)each->rank) > MOST_ELEMENTS)
            return invalid("%s: %s must have up to 4 axes, each of 1 to 2^31 elements", format->name, each->name);
        if (find_tensor(from, each->name) != each) return invalid("%s: %s is given twice", format->name, each->name);
    }
    for (int i = 0; i < format->required; ++i)
        if (!find_tensor(from, format->tensors[i]))
            return invalid("%s needs the tensor %s too", format->name, format->tensors[i]);
    const tw_tensor* codes = find_tensor(from, format->tensors[0]);
    from->leading = codes->rank == (size_t)format->rank + 1;
    from->experts = from->leading ? codes->shape[0] : 1;
    return check_range("group", from->group, -1);
}

static tw_status read_matrix(const Format* format, Checkpoint* from, int64_t expert, Quantised* matrix) {
    from->expert = expert;
    *matrix = (Quantised){.code = NULL};
    return format->read(from, matrix);
}

static bool is_out_of_order(const Quantised* matrix) {
    for (int64_t row = 0; matrix->groups.data && row < matrix->k; ++row)
        if (element_at(&matrix->groups, row, 0) != row / matrix->group) return true;
    return false;
}

// Sorts the rows by group, and keeps the order within each.
static tw_status sort_rows(const Quantised* matrix, int32_t* order) {
    const int64_t count = ceil_divide(matrix->k, matrix->group), size = smaller(matrix->group, matrix->k);
    int64_t *taken = calloc((size_t)count, sizeof *taken), row = 0;
    if (!taken) return no_memory();
    for (; row < matrix->k; ++row) {
        const int64_t group = matrix->groups.data ? element_at(&matrix->groups, row, 0) : row / size;
        if (group < 0 || group >= count || taken[group] == smaller(size, matrix->k - group * size)) break;
        order[group * size + taken[group]++] = (int32_t)row;
    }
    free(taken);
    if (row == matrix->k) return TW_OK;
    return invalid("g_idx must name each of %" PRId64 " groups for %" PRId64 " rows; only the last may be shorter",
                   count, size);
}

static uint32_t as_f32_bits(uint32_t bits, int type) {
    if (type != T_F16) return type == T_BF16 ? bits << 16 : bits;
    const uint32_t sign = bits >> 15 << 31, magnitude = bits & 0x7fff;
    if (magnitude >= 0x400) return sign | ((magnitude << 13) + ((magnitude >= 0x7c00 ? 224u : 112u) << 23));
    const float subnormal = (float)magnitude * 0x1p-24f;
    memcpy(&bits, &subnormal, sizeof bits);
    return sign | bits;
}

static unsigned zero_at(const Quantised* matrix, int64_t group, int64_t column) {
    return matrix->zeros.data ? (uint8_t)(code_at(&matrix->zeros, group, column) + matrix->zero_offset)
                              : (unsigned)matrix->code->usual_zero;
}

// The rest of the last word gets the code of 0, since kernels multiply it, by 0.
static uint32_t packed_word(const Quantised* matrix, const int32_t* order, int64_t first_row, int64_t column) {
    const int bits = matrix->code->bits;
    uint32_t word = 0;
    for (int place = 0; place * bits < 32; ++place) {
        const int64_t row = first_row + place;
        const uint32_t code =
            row < matrix->k
                ? code_at(&matrix->codes, order ? order[row] : row, column) ^ matrix->code_flip
                : (uint32_t)smaller(zero_at(matrix, (matrix->k - 1) / matrix->group, column), (1 << bits) - 1);
        word |= code << paired_shift(place, bits);
    }
    return word;
}

// Fills one matrix's arrays, which start as zeros.
static tw_status repack(const Quantised* matrix, void* const arrays[WEIGHT_ARRAYS]) {
    if (arrays[ORDER_ARRAY]) TRY(sort_rows(matrix, arrays[ORDER_ARRAY]));
    const int per_word = 32 / matrix->code->bits;
    const int64_t words = ceil_divide(matrix->k, per_word), groups = ceil_divide(matrix->k, matrix->group);
    for (int64_t first = 0; first < matrix->n; first += PANEL) {
        const int64_t width = smaller(PANEL, matrix->n - first);
        for (int64_t word = 0; word < words; ++word)
            for (int lane = 0; lane < width; ++lane)
                ((uint32_t*)arrays[CODES_ARRAY])[first * words + word * PANEL + lane] =
                    packed_word(matrix, arrays[ORDER_ARRAY], word * per_word, first + lane);
        for (int64_t group = 0; group < groups; ++group) {
            for (int lane = 0; lane < width; ++lane) {
                const int64_t at = first * groups + group * PANEL + lane;
                const uint32_t scale = (uint32_t)element_at(&matrix->scales, group, first + lane);
                if (matrix->code->has_byte_scales) ((uint8_t*)arrays[SCALES_ARRAY])[at] = (uint8_t)scale;
                else ((uint32_t*)arrays[SCALES_ARRAY])[at] = as_f32_bits(scale, matrix->scales.type);
                if (arrays[ZEROS_ARRAY])
                    ((uint8_t*)arrays[ZEROS_ARRAY])[at] = (uint8_t)zero_at(matrix, group, first + lane);
            }
        }
    }
    return TW_OK;
}

static tw_status find_storage(const Format* format, Checkpoint* from, Quantised* first, Storage* storage) {
    TRY(read_matrix(format, from, 0, first));
    *storage = (Storage){first->code, 0, first->zeros.data != NULL, false};
    for (int64_t expert = 0; expert < from->experts; ++expert) {
        Quantised matrix;
        TRY(read_matrix(format, from, expert, &matrix));
        if (matrix.k != first->k)
            return invalid("%s: the experts differ in k, so they cannot be one weight", format->name);
        storage->has_order |= is_out_of_order(&matrix);
    }
    return settle_group(first->group, first->k, &storage->group_shift);
}

static tw_status fill_weight(const Format* format, Checkpoint* from, ImportedWeight* imported) {
    Quantised matrix;
    Storage storage;
    TRY(find_storage(format, from, &matrix, &storage));
    tw_weight* weight = &imported->weight;
    const int64_t group = storage.group_shift == WHOLE_SHIFT ? 0 : matrix.group;
    *weight = (tw_weight){
        .type = storage.code->names[0], .group = group, .matrices = from->experts, .k = matrix.k, .n = matrix.n};
    for (int which = 0; which < WEIGHT_ARRAYS; ++which) {
        Array array = weight_array(&storage, which, from->experts, matrix.k, matrix.n);
        array.name = "the weight";
        if (!array.rank) continue;
        TRY(measure(&array));
        TRY(allocate_on_cpu(NULL, weight->bytes[which] = (size_t)array.high, NULL, &imported->arrays[which]));
        weight->arrays[which] = memset(imported->arrays[which], 0, weight->bytes[which]);
    }
    for (int64_t expert = 0; expert < from->experts; ++expert) {
        void* arrays[WEIGHT_ARRAYS] = {NULL};
        for (int which = 0; which < WEIGHT_ARRAYS; ++which)
            if (imported->arrays[which])
                arrays[which] =
                    (char*)imported->arrays[which] + weight->bytes[which] / (size_t)from->experts * (size_t)expert;
        TRY(read_matrix(format, from, expert, &matrix));
        TRY(repack(&matrix, arrays));
    }
    weight->order_digest = hash_bytes(imported->arrays[ORDER_ARRAY], weight->bytes[ORDER_ARRAY]);
    return TW_OK;
}

static tw_status import_weight(const tw_library* library, const char* name, const tw_tensor* tensors, size_t count,
                               int64_t group, tw_weight** weight) {
    const Format* format;
    TRY(find_format(name, &format));
    Checkpoint from = {.format = format->name, .tensors = tensors, .count = count, .group = group};
    TRY(check_tensors(format, &from));
    ImportedWeight* imported = calloc(1, sizeof *imported);
    if (!imported) return no_memory();
    imported->library = library;
    const tw_status status = fill_weight(format, &from, imported);
    if (status) destroy_weight(&imported->weight);
    else *weight = &imported->weight;
    return status;
}
