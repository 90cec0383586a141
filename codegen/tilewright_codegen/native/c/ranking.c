// Puts the instances of a kind in the cost model's order, with the vector programs that Python's runtime runs.

static double power(double base, double exponent) {
    if (base == 2 && exponent >= 0 && exponent < 63 && exponent == floor(exponent))
        return (double)((int64_t)1 << (int)exponent);
    return pow(base, exponent);
}

static double real_gcd(double a, double b) {
    return fabs(a) < 0x1p63 && fabs(b) < 0x1p63 ? (double)gcd((int64_t)fabs(a), (int64_t)fabs(b)) : 1;
}

static double exponent_of(double value) { return value != 0 && isfinite(value) ? ilogb(value) + 1 : 0; }

// Gives the number of the operator's operands. NaN travels as in NumPy.
static int run_step(uint32_t operation, size_t count, const uint32_t* places, const double* vector,
                    double* restrict out) {
#define EACH _Pragma("GCC unroll 4") for (size_t i = 0; i < count; ++i)
#define ONE(result)                         \
    EACH {                                  \
        const double a = vector[places[i]]; \
        out[i] = (result);                  \
    }                                       \
    return 1
#define TWO(result)                                                        \
    EACH {                                                                 \
        const double a = vector[places[i]], b = vector[places[count + i]]; \
        out[i] = (result);                                                 \
    }                                                                      \
    return 2
    switch (operation) {
    case OP_ADD: TWO(a + b);
    case OP_SUB: TWO(a - b);
    case OP_MUL: TWO(a * b);
    case OP_DIV: TWO(a / b);
    case OP_FLOOR_DIV: TWO(floor(a / b));
    case OP_CEIL_DIV: TWO(ceil(a / b));
    case OP_MOD: TWO(a - floor(a / b) * b);
    case OP_POW: TWO(power(a, b));
    case OP_MIN: TWO(a != a ? a : a < b ? a : b);
    case OP_MAX: TWO(a != a ? a : a > b ? a : b);
    case OP_GCD: TWO(real_gcd(a, b));
    case OP_LT: TWO(a < b);
    case OP_LE: TWO(a <= b);
    case OP_EQ: TWO(a == b);
    case OP_NE: TWO(a != b);
    case OP_NOT: ONE(a == 0);
    case OP_ABS: ONE(fabs(a));
    case OP_FLOOR: ONE(floor(a));
    case OP_BIT_LENGTH: ONE(exponent_of(a));
    }
    EACH out[i] = vector[places[(vector[places[i]] != 0 ? count : 2 * count) + i]];  // `if`
    return 3;
#undef EACH
#undef ONE
#undef TWO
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
    next += program->known.count;
    for (const uint32_t *step = list_of(library, program->steps), *end = step + program->steps.count; step < end;) {
        const size_t count = step[1];
        step += 2 + count * (size_t)run_step(step[0], count, step + 2, thread->vector, next);
        next += count;
    }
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
