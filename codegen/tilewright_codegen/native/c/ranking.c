// Puts the instances of a kind in the cost model's order, with the vector programs that Python's runtime runs.

static double power(double base, double exponent) {
    if (base == 2 && exponent >= 0 && exponent < 63 && exponent == floor(exponent))
        return (double)((int64_t)1 << (int)exponent);
    return exponent == 0.25 ? sqrt(sqrt(base)) : pow(base, exponent);
}

static double real_gcd(double a, double b) {
    return fabs(a) < 0x1p63 && fabs(b) < 0x1p63 ? (double)gcd((int64_t)fabs(a), (int64_t)fabs(b)) : 1;
}

static double exponent_of(double value) { return value != 0 && isfinite(value) ? ilogb(value) + 1 : 0; }

// Both architectures work on two doubles at once.
typedef double Pair __attribute__((vector_size(16), aligned(8)));
typedef int64_t PairMask __attribute__((vector_size(16)));

static Pair pair_at(const double* vector, const uint32_t* places) {
    uint64_t both;
    memcpy(&both, places, sizeof both);
    return (Pair){vector[(uint32_t)both], vector[both >> 32]};
}

static Pair either(PairMask is_first, Pair first, Pair second) {
    return (Pair)((is_first & (PairMask)first) | (~is_first & (PairMask)second));
}

// `count` is even. Gives the number of the operator's operands. NaN travels as in NumPy.
static int run_step(uint32_t operation, size_t count, const uint32_t* places, const double* vector,
                    double* restrict out) {
    const Pair zero = {0, 0}, one = {1, 1};
#define OPERAND(row) pair_at(vector, places + (row) * count + i)
#define STEP(operands, result)                                                   \
    _Pragma("GCC unroll 2") for (size_t i = 0; i < count; i += 2) {              \
        __attribute__((unused)) const Pair a = OPERAND(0), b = OPERAND(operands > 1); \
        *(Pair*)(out + i) = (result);                                            \
    }                                                                            \
    return operands
#define EACH(function, x) ((Pair){function((x)[0]), function((x)[1])})
#define TRUTH(holds) either((PairMask)(holds), one, zero)
    switch (operation) {
    case OP_ADD: STEP(2, a + b);
    case OP_SUB: STEP(2, a - b);
    case OP_MUL: STEP(2, a * b);
    case OP_DIV: STEP(2, a / b);
    case OP_FLOOR_DIV: STEP(2, EACH(floor, a / b));
    case OP_CEIL_DIV: STEP(2, EACH(ceil, a / b));
    case OP_MOD: STEP(2, a - EACH(floor, a / b) * b);
    case OP_POW: STEP(2, ((Pair){power(a[0], b[0]), power(a[1], b[1])}));
    case OP_MIN: STEP(2, either((PairMask)((a != a) | (a < b)), a, b));
    case OP_MAX: STEP(2, either((PairMask)((a != a) | (a > b)), a, b));
    case OP_GCD: STEP(2, ((Pair){real_gcd(a[0], b[0]), real_gcd(a[1], b[1])}));
    case OP_LT: STEP(2, TRUTH(a < b));
    case OP_LE: STEP(2, TRUTH(a <= b));
    case OP_EQ: STEP(2, TRUTH(a == b));
    case OP_NE: STEP(2, TRUTH(a != b));
    case OP_NOT: STEP(1, TRUTH(a == zero));
    case OP_ABS: STEP(1, EACH(fabs, a));
    case OP_FLOOR: STEP(1, EACH(floor, a));
    case OP_BIT_LENGTH: STEP(1, EACH(exponent_of, a));
    default: STEP(3, either((PairMask)(a != zero), b, OPERAND(2)));  // `if`
    }
#undef OPERAND
#undef STEP
#undef EACH
#undef TRUTH
}

static tw_status run_program(const Query* query, const Program* program, double* results) {
    const tw_library* library = query->library;
    ThreadState* thread = query->thread;
    if (thread->vector_capacity < program->size) {
        free(thread->vector);
        thread->vector = malloc(program->size * sizeof(double));
        thread->vector_capacity = thread->vector ? program->size : 0;
        if (!thread->vector) return no_memory();
    }
    double* next = thread->vector;
    const Scope scope = {.query = query, .nodes = thread->nodes, .evaluation = ++thread->evaluation};
    for (uint32_t i = 0; i < program->fields.count; ++i)
        *next++ = as_real(evaluate(&scope, list_of(library, program->fields)[i]));
    memcpy(next, library->reals + program->known.first, program->known.count * sizeof(double));
    for (const uint32_t *step = list_of(library, program->steps), *end = step + program->steps.count; step < end;)
        step += 3 + step[1] * (size_t)run_step(step[0], step[1], step + 3, thread->vector, thread->vector + step[2]);
    for (uint32_t i = 0; i < program->results.count; ++i)
        results[i] = fmin(thread->vector[list_of(library, program->results)[i]], INFINITY);
    return TW_OK;
}

// `rank` is the cost or, for an instance that yields to a preferred one, a little more than that one's.
typedef struct {
    const Instance* instance;
    double cost, rank, preference;
    bool is_placed;
} Candidate;
typedef struct {
    Candidate* candidates;
    int count;
    double least;
} Ranking;

// Raises the rank of each instance of a family just above those of the preferred ones.
static void apply_preference(Ranking* ranking, TextId family) {
    for (double floor = 0;;) {
        Candidate* next = NULL;
        for (Candidate* each = ranking->candidates; each < ranking->candidates + ranking->count; ++each) {
            if (each->instance->family != family || each->is_placed || each->cost == INFINITY) continue;
            if (!next || each->preference > next->preference ||
                (each->preference == next->preference && each->cost < next->cost))
                next = each;
        }
        if (!next) return;
        floor = next->rank = fmax(next->cost, nextafter(floor, INFINITY));
        next->is_placed = true;
    }
}

// Ties go by the order of the candidates: those of one recipe stand together, where the manifest has the first.
static void regroup(Ranking* ranking) {
    Candidate* all = ranking->candidates;
    for (int placed = 0; placed < ranking->count; ++placed) {
        if (placed && all[placed].instance->recipe == all[placed - 1].instance->recipe) continue;
        int first = placed, end;
        for (int i = placed; i < ranking->count; ++i)
            if (all[i].instance < all[first].instance) first = i;
        for (end = first; end < ranking->count && all[end].instance->recipe == all[first].instance->recipe;) ++end;
        for (int i = first; i < end; ++i) {
            const Candidate moved = all[i];
            memmove(all + placed + (i - first) + 1, all + placed + (i - first), (size_t)(first - placed) * sizeof *all);
            all[placed + (i - first)] = moved;
        }
    }
}

// The caller frees `candidates`, also after a failure.
static tw_status rank(const Query* query, const char* disabled, Ranking* ranking) {
    const tw_library* library = query->library;
    const Kind* kind = query->kind;
    *ranking = (Ranking){NULL, 0, INFINITY};
    if (!kind) return TW_OK;
    const uint32_t count = kind->instances.count;
    if (!(ranking->candidates = malloc(count * (sizeof(Candidate) + 2 * sizeof(double))))) return no_memory();
    double *costs = (double*)(ranking->candidates + count), *preferences = costs + count;
    const uint32_t* optional = list_of(library, kind->optional);
    bool is_usual = true;
    for (uint32_t i = 0; i < kind->optional.count; i += 3)
        is_usual &= query->problem->fields[optional[i]] == optional[i + 1];
    TRY(run_program(query, is_usual ? &kind->usual_costs : &kind->costs, costs));
    if (kind->preferences.size) TRY(run_program(query, &kind->preferences, preferences));
    for (uint32_t i = 0; i < count; ++i) {
        const Instance* instance = &library->instances[list_of(library, kind->instances)[i]];
        if (is_disabled(library, instance, disabled)) continue;
        const double preference = kind->preferences.size ? preferences[i] : 0;
        ranking->candidates[ranking->count++] = (Candidate){instance, costs[i], costs[i], preference, false};
        if (costs[i] < ranking->least) ranking->least = costs[i];
    }
    if (ranking->count < (int)count) regroup(ranking);
    for (int i = 0; kind->preferences.size && i < ranking->count; ++i) {
        const Candidate* each = &ranking->candidates[i];
        if (!each->is_placed && library->recipes[each->instance->recipe].has_preference)
            apply_preference(ranking, each->instance->family);
    }
    return TW_OK;
}

// Gives the next instance that accepts the query. Exact arithmetic has the last word, even on those that the
// program refused.
static bool next_ranked(const Query* query, Ranking* ranking, Choice* choice) {
    for (;;) {
        Candidate* best = NULL;
        for (int i = 0; i < ranking->count; ++i) {
            Candidate* each = &ranking->candidates[i];
            if (!isnan(each->rank) && (!best || each->rank < best->rank)) best = each;
        }
        if (!best) return false;
        best->rank = NAN;
        if (accepts(query, best->instance, NULL, choice, NULL)) return true;
    }
}
