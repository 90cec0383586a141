// A problem's quantised weights, and how they lie. It follows tilewright/weights/storage.py.

enum { CODES_ARRAY, SCALES_ARRAY, ZEROS_ARRAY, ORDER_ARRAY, WEIGHT_ARRAYS };
#define WEIGHT_NAMES(name) {name, name "_scales", name "_zeros", name "_order"}

typedef struct {
    const Code* code;
    int group_shift;
    bool has_zeros, has_order;
} Storage;

static int64_t ceil_divide(int64_t a, int64_t b) { return (a + b - 1) / b; }

// A `group` of 0 or -1 is all of k.
static tw_status settle_group(int64_t group, int64_t k, int* shift) {
    if (k >> WHOLE_SHIFT) return invalid("a quantised weight has fewer than 2^%d rows", WHOLE_SHIFT);
    const bool is_whole = group <= 0 || group >= k;
    *shift = is_whole ? WHOLE_SHIFT : __builtin_ctzll((uint64_t)group);
    if (is_whole || (group >= LEAST_GROUP && !(group & (group - 1)))) return TW_OK;
    return invalid("a group is all of k or a power of two from %d up, not %" PRId64, LEAST_GROUP, group);
}

// For weights of up to k rows. The storage has no code where they are dense.
static tw_status settle_storage(Problem* problem, int64_t k, Storage* storage) {
    const char* name = text_or(problem, KEY_WEIGHT, "");
    int64_t group;
    TRY(whole_number(problem, KEY_GROUP, 0, -1, 0, &group));
    *storage = (Storage){NULL, 0, is_on(problem, KEY_ZEROS), is_on(problem, KEY_ACT_ORDER)};
    if (!*name && !group && !storage->has_zeros && !storage->has_order) return TW_OK;
    if (!*name) return invalid("group, zeros and act_order describe a quantised weight; give one, as in weight=u4");
    for (const Code* each = CODES; each < CODES + COUNT(CODES); ++each)
        if (place_among(name, each->names) >= 0) storage->code = each;
    if (!storage->code) return invalid("weight must be one of " CODE_NAMES ", not '%.60s'", name);
    problem->weight = storage->code->names[0];
    TRY(settle_group(group, k, &storage->group_shift));
    if (storage->has_zeros && !storage->code->usual_zero)
        return invalid("zero points are for integer codes, not for %s", problem->weight);
    if (place_among(DTYPES[problem->dtype].name, storage->code->factors) < 0)
        return invalid("a weight of %s does not multiply %s", problem->weight, DTYPES[problem->dtype].name);
    if (DTYPES[problem->dtype].is_fp8 && ((int64_t)1 << storage->group_shift < SCALE_BLOCK || storage->has_order))
        return invalid("fp8 by fp8 needs groups of at least %d and no act-order", SCALE_BLOCK);
    const int64_t fields[] = {storage->code - CODES + 1, storage->group_shift, (int64_t)1 << storage->group_shift,
                              storage->has_zeros, storage->has_order};
    set_fields(problem, FIELD_WEIGHT, fields, COUNT(fields));
    return TW_OK;
}

// Its rank is 0 if the storage has no such array.
static Array weight_array(const Storage* storage, int which, int64_t matrices, int64_t k, int64_t n) {
    const int64_t step = which == CODES_ARRAY ? 32 / storage->code->bits : (int64_t)1 << storage->group_shift;
    Array array = {.rank = 4,
                   .dtype = DTYPE_I32,
                   .align = FULL_ALIGNMENT,
                   .shape = {matrices, ceil_divide(n, PANEL), ceil_divide(k, step), PANEL}};
    if (which == SCALES_ARRAY) array.dtype = storage->code->has_byte_scales ? DTYPE_I8 : DTYPE_F32;
    if (which == ZEROS_ARRAY) array.dtype = DTYPE_I8, array.rank = storage->has_zeros ? 4 : 0;
    if (which == ORDER_ARRAY) array.shape[1] = k, array.align = 4, array.rank = storage->has_order ? 2 : 0;
    dense_strides(array.shape, (const int[]){0, 1, 2, 3}, array.rank, array.strides);
    return array;
}

// An array whose name is null is left out.
static tw_status add_weight(Problem* problem, const Storage* storage, const char* const names[WEIGHT_ARRAYS],
                            int64_t matrices, int64_t k, int64_t n) {
    for (int which = 0; which < WEIGHT_ARRAYS; ++which) {
        Array array = weight_array(storage, which, matrices, k, n);
        array.name = names[which];
        if (array.rank && array.name) TRY(add_array(problem, &array));
    }
    return TW_OK;
}
