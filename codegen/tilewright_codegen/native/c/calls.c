// The calls that take a struct. Each thread keeps the plans of its own calls, so a repeated call takes no lock.

enum { MOST_KEY_WORDS = 512, CACHE_SETS = 256, CACHE_WAYS = 4 };

// An operation reads its struct into this, with the `give` functions: at first only for the key and the addresses,
// and where the key is new, once more for the problem.
typedef struct Call {
    Statement* given;  // null at the first reading
    tw_options options;
    struct {
        const char* name;
        uintptr_t address;
        size_t bytes;
        bool is_operand;
    } buffers[2 * MOST_ARRAYS];
    int buffer_count;
    size_t key_length;  // also counts the words that did not fit
    uint64_t key[MOST_KEY_WORDS];
} Call;

static void add_word(Call* call, uint64_t word) {
    if (call->key_length < MOST_KEY_WORDS) call->key[call->key_length] = word;
    ++call->key_length;
}

static void add_text(Call* call, const char* text) {
    for (;;) {  // until a word has room for the zero
        uint64_t word = 0;
        int shift = 0;
        for (; shift < 64 && *text; shift += 8) word |= (uint64_t)(unsigned char)*text++ << shift;
        add_word(call, word);
        if (shift < 64) return;
    }
}

// Most of a struct's members are unused in any one call, so the tests for that stand in the reader itself.
#define INLINED __attribute__((always_inline)) static inline

INLINED void give_sizes(Call* call, int key, const int64_t* values, int count) {
    if (!values || !count) return;
    add_word(call, (uint64_t)key << 8 | (uint64_t)count);
    for (int i = 0; i < count; ++i) add_word(call, (uint64_t)values[i]);
    if (!call->given) return;
    call->given->values[key].count = count;
    for (int i = 0; i < count; ++i) call->given->values[key].integers[i] = capped(values[i]);
}

// A value that is the key's default is left out of the line.
static void give_integer(Call* call, int key, int64_t value, int64_t usual) {
    if (value != usual) give_sizes(call, key, &value, 1);
}

static void give_size(Call* call, int key, int64_t value) { give_sizes(call, key, &value, 1); }

static uint64_t bits_of(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static void give_real(Call* call, int key, double value, double usual) {
    if (value == usual) return;
    add_word(call, (uint64_t)key << 8);
    add_word(call, bits_of(value));
    if (call->given) call->given->values[key] = (Value){1, .real = value};
}

INLINED void give_text(Call* call, int key, const char* text) {
    if (!text) return;
    add_word(call, (uint64_t)key << 8);
    add_text(call, text);
    if (call->given) set_text(call->given, key, text);
}

static int alignment_of(const void* address) { return 1 << __builtin_ctzl((uintptr_t)address | FULL_ALIGNMENT); }

static void add_buffer(Call* call, const char* name, const void* address, bool is_operand) {
    if (!address) return;
    call->buffers[call->buffer_count].name = name;
    call->buffers[call->buffer_count].address = (uintptr_t)address;
    call->buffers[call->buffer_count].bytes = 0;  // unknown
    call->buffers[call->buffer_count++].is_operand = is_operand;
}

// Gives the address's alignment.
static int give_buffer(Call* call, const char* name, const void* address) {
    add_buffer(call, name, address, false);
    return alignment_of(address);
}

static tw_status give_operand(Call* call, const tw_operand* from, int rank) {
    if (!from->name || !from->kind) return invalid("an operand needs a name and a kind");
    const bool is_number = !from->dtype && spells(from->kind, OPERAND_KINDS[SCALAR], "");
    if (is_number && from->address) return invalid("%.60s has an address, so it needs a dtype", from->name);
    const int stride_count = from->strides && !is_number ? rank : 0;
    add_buffer(call, from->name, from->address, true);
    add_word(call, (uint64_t)KEY_OPERANDS << 8 | (uint64_t)stride_count << 1 | is_number);
    add_text(call, from->name);
    add_text(call, from->kind);
    add_text(call, from->dtype ? from->dtype : "");
    add_word(call, is_number ? bits_of(from->value) : (uint64_t)alignment_of(from->address));
    for (int axis = 0; axis < stride_count; ++axis) add_word(call, (uint64_t)from->strides[axis]);
    if (!call->given) return TW_OK;
    Operand* operand;
    TRY(new_operand(call->given, from->name, from->kind, &operand));
    *operand = (Operand){from->name, from->dtype, operand->kind, stride_count,
                         is_number,  from->value, {0},           alignment_of(from->address)};
    if (operand->kind == SCALAR && !is_number && !*from->dtype) return invalid("%.60s has an empty dtype", from->name);
    for (int axis = 0; axis < stride_count; ++axis) operand->strides[axis] = capped(from->strides[axis]);
    return TW_OK;
}

// `rank` is the output's.
static tw_status give_formula(Call* call, const char* formula, const tw_operand* operands, size_t count, int rank) {
    if (count > MOST_OPERANDS) return invalid("a formula has at most %d operands, not %zu", MOST_OPERANDS, count);
    if (count && !operands) return invalid("operands is null, but operand_count is %zu", count);
    give_text(call, KEY_EPILOGUE, formula);
    for (size_t i = 0; i < count; ++i) TRY(give_operand(call, &operands[i], rank));
    return TW_OK;
}

static void give_bias(Call* call, const void* bias, const char* dtype) {
    if (!bias) return;
    give_buffer(call, "bias", bias);
    give_size(call, KEY_BIAS, 1);
    give_text(call, KEY_BIAS_DTYPE, dtype);
}

// Gives a weight's arrays. The call's weights must all be stored as `like` is, which has the most rows of them.
static tw_status give_weight(Call* call, const char* const names[WEIGHT_ARRAYS], const tw_weight* weight,
                             const tw_weight* like, int64_t matrices, int64_t k, int64_t n) {
    if (!weight || !like || !weight->type || !like->type)
        return invalid("if one matrix is a tw_weight, then all must be");
    if (weight->matrices != matrices || weight->k != k || weight->n != n)
        return invalid("the weight %s is (%" PRId64 ", %" PRId64 ", %" PRId64 "), but the call needs (%" PRId64
                       ", %" PRId64 ", %" PRId64 ")",
                       *names, weight->matrices, weight->k, weight->n, matrices, k, n);
    const bool has_same_order = !weight->arrays[ORDER_ARRAY] == !like->arrays[ORDER_ARRAY] &&
                                (names[ORDER_ARRAY] || weight->order_digest == like->order_digest);
    if (strcmp(weight->type, like->type) || weight->group != (like->group < k ? like->group : 0) ||
        !weight->arrays[ZEROS_ARRAY] != !like->arrays[ZEROS_ARRAY] || !has_same_order)
        return invalid("the call's weights differ in type, group, zeros or order");
    for (int which = 0; which < WEIGHT_ARRAYS; ++which) {
        if (!names[which] || !weight->arrays[which]) continue;
        give_buffer(call, names[which], weight->arrays[which]);
        call->buffers[call->buffer_count - 1].bytes = weight->bytes[which];
    }
    give_text(call, KEY_WEIGHT, like->type);
    give_integer(call, KEY_GROUP, like->group, 0);
    give_integer(call, KEY_ZEROS, like->arrays[ZEROS_ARRAY] != NULL, 0);
    give_integer(call, KEY_ACT_ORDER, like->arrays[ORDER_ARRAY] != NULL, 0);
    return TW_OK;
}

// Copies the caller's struct, which may be an earlier or a later release's. Its first member is its size.
static tw_status copy_struct(const void* from, void* to, size_t size, size_t first_size) {
    size_t given;
    memcpy(&given, from, sizeof given);
    if (given < first_size || given > 65536) return invalid("the struct's size is %zu; start from its defaults", given);
    for (size_t at = size; at < given; ++at)
        if (((const char*)from)[at])
            return fail(TW_UNSERVED, "the struct uses a member that this library's release lacks");
    if (given < size) memset(to, 0, size);
    memcpy(to, from, given < size ? given : size);
    return TW_OK;
}

typedef struct {
    tw_plan* plan;
    int current_ordinal;  // when the plan was made
    size_t key_length;
    uint64_t key[];
} CachedCall;

typedef struct CallCache {
    char *instance, *disable;  // the settings under which its choices were made
    unsigned evictions;
    struct {
        uint64_t hash;
        CachedCall* call;
    } sets[CACHE_SETS][CACHE_WAYS];
} CallCache;

static void free_cached_call(CachedCall* cached) {
    if (cached) destroy_plan(cached->plan);
    free(cached);
}

static void free_call_cache(CallCache* cache) {
    if (!cache) return;
    for (int set = 0; set < CACHE_SETS; ++set)
        for (int way = 0; way < CACHE_WAYS; ++way) free_cached_call(cache->sets[set][way].call);
    free(cache->instance);
    free(cache->disable);
    free(cache);
}

// For texts of a few letters, this costs less than a call of strcmp.
static bool is_same_text(const char* a, const char* b) {
    for (; *a == *b; ++a, ++b)
        if (!*a) return true;
    return false;
}

static tw_status refresh_cache(ThreadState* thread, const Settings* settings) {
    CallCache* cache = thread->calls;
    if (cache && is_same_text(cache->instance, settings->instance) && is_same_text(cache->disable, settings->disable))
        return TW_OK;
    free_call_cache(cache);
    thread->calls = cache = calloc(1, sizeof *cache);
    if (cache && (cache->instance = strdup(settings->instance)) && (cache->disable = strdup(settings->disable)))
        return TW_OK;
    free_call_cache(cache);
    thread->calls = NULL;
    return no_memory();
}

static int current_ordinal_for(const tw_plan* plan) {
    return plan->hardware.device ? plan->hardware.device->backend->current_ordinal() : 0;
}

static bool still_suits(const CachedCall* cached, const Settings* settings) {
    const tw_plan* plan = cached->plan;
    int threads;
    if (plan->threads) return plan->is_serial || (!thread_count(settings, &threads) && threads == plan->threads);
    return cached->current_ordinal == current_ordinal_for(plan);
}

static tw_status read_call(const tw_library* library, const Operation* operation, const void* arguments, Call* call) {
    call->buffer_count = call->key_length = 0;
    TRY(operation->code->read_call(arguments, call));
    const tw_options* options = &call->options;
    add_word(call, UINT64_MAX);
    add_word(call, (uintptr_t)library);
    add_word(call, (uintptr_t)operation);
    add_word(call, !options->deterministic + 2 * !options->batch_invariant + 4 * !options->instance);
    if (options->instance) add_text(call, options->instance);
    if (options->target) add_text(call, options->target);
    return call->key_length <= MOST_KEY_WORDS ? TW_OK : invalid("the call's texts are too long");
}

static tw_status plan_call(const tw_library* library, ThreadState* thread, const Operation* operation,
                           const void* arguments, const Settings* settings, Call* call, CachedCall** made) {
    PlanningRoom* room = malloc(sizeof *room);
    CachedCall* cached = malloc(sizeof *cached + call->key_length * sizeof(uint64_t));
    tw_status status = room && cached ? TW_OK : no_memory();
    if (!status) {
        cached->key_length = call->key_length;
        memcpy(cached->key, call->key, call->key_length * sizeof(uint64_t));
        const fenv_t callers = use_standard_floats();
        start_statement(call->given = &room->parsed.problem.given, operation);
        status = read_call(library, operation, arguments, call);
        if (!status) status = settle(&room->parsed.problem);
        if (!status) status = make_plan(library, thread, &call->options, settings, true, room, &cached->plan);
        fesetenv(&callers);
    }
    free(room);
    if (status) free(cached);
    else (*made = cached)->current_ordinal = current_ordinal_for(cached->plan);
    return status;
}

// An operand's buffer may have a prefix before the operand's name.
static bool is_buffer_of(const Array* array, const char* name, bool is_operand) {
    if (is_operand != (array->operand >= 0)) return false;
    const bool has_prefix = is_operand && !strncmp(array->name, OPERAND_PREFIX, strlen(OPERAND_PREFIX));
    return is_same_text(array->name + has_prefix * strlen(OPERAND_PREFIX), name);
}

static tw_status run_call(const tw_plan* plan, const Call* call, const Settings* settings) {
    uintptr_t addresses[WORKSPACE + 1] = {0};
    for (int i = 0; i < call->buffer_count; ++i) {
        int slot = 0;
        while (slot < plan->array_count &&
               !is_buffer_of(&plan->arrays[slot], call->buffers[i].name, call->buffers[i].is_operand))
            ++slot;
        if (slot == plan->array_count)
            return invalid("%.60s has an address, but `%.*s` does not use it", call->buffers[i].name,
                           (int)strlen(plan->line) - 1, plan->line);
        if (addresses[slot]) return invalid("%s is given both as an address and as a tw_weight", call->buffers[i].name);
        if (call->buffers[i].bytes && call->buffers[i].bytes != (size_t)plan->arrays[slot].high)
            return invalid("%s does not have the size that `%.*s` needs", call->buffers[i].name,
                           (int)strlen(plan->line) - 1, plan->line);
        addresses[slot] = call->buffers[i].address;
    }
    TRY(check_addresses(plan, addresses));
    return run_plan(plan, addresses, settings, call->options.stream);
}

static tw_status call_operation(const tw_library* library, const char* name, const void* arguments) {
    const Operation* operation = find_operation(name);
    if (!operation) return fail(TW_UNSERVED, "this library's release has no %s", name);
    ThreadState* thread = this_thread();
    if (!thread) return no_memory();
    const Settings settings = read_settings();
    TRY(refresh_cache(thread, &settings));
    Call call;
    call.given = NULL;
    TRY(read_call(library, operation, arguments, &call));
    const uint64_t hash = hash_words(call.key, call.key_length);
    __auto_type set = thread->calls->sets[hash % CACHE_SETS];
    for (int way = 0; way < CACHE_WAYS; ++way) {
        const CachedCall* cached = set[way].call;
        if (cached && set[way].hash == hash && cached->key_length == call.key_length &&
            !memcmp(cached->key, call.key, call.key_length * sizeof(uint64_t)) && still_suits(cached, &settings))
            return run_call(cached->plan, &call, &settings);
    }
    CachedCall* made;
    TRY(plan_call(library, thread, operation, arguments, &settings, &call, &made));
    int way = 0;
    while (way < CACHE_WAYS && set[way].call) ++way;
    if (way == CACHE_WAYS) free_cached_call(set[way = (int)(thread->calls->evictions++ % CACHE_WAYS)].call);
    set[way].hash = hash;
    set[way].call = made;
    return run_call(made->plan, &call, &settings);
}

// What an operation's public function does.
static tw_status forward_call(const tw_library* library, const char* operation, const void* arguments) {
    if (!library || !arguments) return invalid("tw_%s needs a library and its arguments, not NULL", operation);
    return library->runtime->call(library, operation, arguments);
}
