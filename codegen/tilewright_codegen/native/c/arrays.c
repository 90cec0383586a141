// How an array lies in memory, and whether two share a byte.

enum { MOST_AXES = 6, FULL_ALIGNMENT = 16 };
#define MOST_ELEMENTS ((int64_t)1 << 48)

typedef struct {
    const char* name;
    int operand;  // its place among the formula's operands, or -1
    int rank, dtype, align;
    int64_t shape[MOST_AXES], strides[MOST_AXES];  // strides count elements
    int64_t low, high;                             // the offsets of its lowest byte, and of the byte past its highest
    bool is_further_output;
} Array;

static int size_of(int dtype) { return DTYPES[dtype].size; }

static int64_t product_of(const int64_t* values, int count) {
    int64_t product = 1;
    for (int i = 0; i < count; ++i) product = times(product, values[i]);
    return product;
}

static bool is_empty(const Array* array) { return array->low == array->high; }

// `order` lists the axes from the outermost in memory.
static void dense_strides(const int64_t* shape, const int* order, int rank, int64_t* strides) {
    int64_t step = 1;
    for (int i = rank - 1; i >= 0; --i) {
        strides[order[i]] = step;
        step = times(step, larger(shape[order[i]], 1));
    }
}

// Sets to 0 each stride that no element's address depends on.
static void keep_used_strides(const int64_t* shape, int rank, int64_t* strides) {
    const bool has_elements = product_of(shape, rank) != 0;
    for (int axis = 0; axis < rank; ++axis)
        if (!has_elements || shape[axis] <= 1) strides[axis] = 0;
}

static tw_status measure(Array* array) {
    keep_used_strides(array->shape, array->rank, array->strides);
    const int64_t elements = product_of(array->shape, array->rank);
    int64_t low = 0, high = elements != 0;
    for (int axis = 0; axis < array->rank; ++axis) {
        const int64_t reach = times(array->shape[axis] - 1, array->strides[axis]);
        *(reach < 0 ? &low : &high) += reach;
    }
    if (larger(elements, high - low) > MOST_ELEMENTS)
        return invalid("%s is past the limit of 2^48 elements", array->name);
    array->low = low * size_of(array->dtype);
    array->high = high * size_of(array->dtype);
    return TW_OK;
}

// Each term adds `step` up to `most` times. They are kept in order, the longest step first.
typedef struct {
    int64_t step, most;
} Term;
typedef struct {
    Term terms[2 * MOST_AXES + 1];
    int count;
} Sum;

static void add_term(Sum* sum, int64_t step, int64_t most) {
    if (!step || most <= 0) return;
    int at = 0;
    while (at < sum->count && sum->terms[at].step > step) ++at;
    if (at == sum->count || sum->terms[at].step != step) {
        memmove(sum->terms + at + 1, sum->terms + at, (size_t)(sum->count++ - at) * sizeof(Term));
        sum->terms[at] = (Term){step, 0};
    }
    sum->terms[at].most += most;
}

// Whether the terms from `first` on can add up to `goal`. A case too hard to settle quickly counts as yes.
static bool reaches(const Sum* sum, int first, int64_t goal, int* patience) {
    if (first == sum->count || goal < 0) return goal == 0;
    int64_t rest = 0, divisor = 0;
    for (int i = first + 1; i < sum->count; ++i) {
        rest += sum->terms[i].step * sum->terms[i].most;
        divisor = gcd(divisor, sum->terms[i].step);
    }
    const Term term = sum->terms[first];
    if (goal % gcd(divisor, term.step)) return false;
    for (int64_t taken = smaller(term.most, goal / term.step); taken >= 0 && goal - taken * term.step <= rest; --taken)
        if (--*patience < 0 || reaches(sum, first + 1, goal - taken * term.step, patience)) return true;
    return false;
}

static bool can_reach(const Sum* sum, int64_t goal) {
    int patience = 1000000;
    return reaches(sum, 0, goal, &patience);
}

// Counts up from the lowest byte of one array, and down from the highest of the other, until the two meet.
static bool overlaps(const Array* first, uintptr_t first_at, const Array* second, uintptr_t second_at) {
    const int64_t distance = (int64_t)(second_at - first_at);
    if (distance <= first->low - second->high || distance >= first->high - second->low) return false;
    if (is_empty(first) || is_empty(second)) return false;
    Sum sum = {.count = 0};
    for (int i = 0; i < 2; ++i) {
        const Array* array = i ? second : first;
        for (int axis = 0; axis < array->rank; ++axis)
            add_term(&sum, llabs(array->strides[axis]) * size_of(array->dtype), array->shape[axis] - 1);
    }
    add_term(&sum, 1, size_of(first->dtype) + size_of(second->dtype) - 2);
    return can_reach(&sum, distance + second->high - 1 - first->low);
}

// For each axis: whether some steps along it can be undone along the axes before it.
static bool overlaps_itself(const Array* array) {
    Sum before = {.count = 0};
    int64_t reach = 0;
    for (int axis = 0; axis < array->rank && !is_empty(array); ++axis) {
        const int64_t step = llabs(array->strides[axis]), most = array->shape[axis] - 1;
        if (!most) continue;
        Sum sum = before;
        add_term(&sum, step, most - 1);
        if (!step || can_reach(&sum, reach - step)) return true;
        add_term(&before, step, 2 * most);
        reach += step * most;
    }
    return false;
}

static bool has_same_elements(const Array* first, const Array* second) {
    const size_t bytes = (size_t)first->rank * sizeof(int64_t);
    return first->dtype == second->dtype && first->rank == second->rank &&
           !memcmp(first->shape, second->shape, bytes) && !memcmp(first->strides, second->strides, bytes);
}
