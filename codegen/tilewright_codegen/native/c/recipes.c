// Runs an instance's recipe on a problem: whether it accepts it, what it would cost, and its launches.

// Where a problem is to run. `device` is null where there is none.
typedef struct {
    uint32_t target;
    struct Device* device;
    int64_t units, shared_limit;
} Hardware;

typedef struct {
    const tw_library* library;
    ThreadState* thread;
    const Problem* problem;
    const Kind* kind;  // null if the library has none such
    Hardware hardware;
    bool deterministic, batch_invariant;
} Query;

typedef struct {
    int count;
    uint32_t ids[MOST_PARAMETERS];
    int64_t values[MOST_PARAMETERS];
} Parameters;
typedef struct {
    const Instance* instance;
    Parameters parameters;
    double estimate;
    const char* reason;
    uint64_t evaluation;  // that accepted it, and whose values serve its launches too
} Choice;

typedef struct Remembered {
    Number value;
    uint64_t evaluation;
} Remembered;
typedef struct {
    const Query* query;
    const uint32_t* constants;
    const Parameters* parameters;
    Remembered* nodes;
    uint64_t evaluation;
} Scope;

static tw_status make_room_for_nodes(ThreadState* thread, const tw_library* library) {
    if (thread->node_capacity >= library->node_count) return TW_OK;
    free(thread->nodes);
    thread->nodes = calloc(library->node_count, sizeof(Remembered));
    thread->node_capacity = thread->nodes ? library->node_count : 0;
    return thread->nodes ? TW_OK : no_memory();
}

static Scope scope_of(const Query* query, const Choice* choice) {
    const uint32_t* constants = list_of(query->library, choice->instance->constants);
    return (Scope){query, constants, &choice->parameters, query->thread->nodes, choice->evaluation};
}

static double field_of(const Query* query, uint32_t field) {
    switch (field) {
    case FIELD_UNITS: return (double)query->hardware.units;
    case FIELD_SHARED_LIMIT: return (double)query->hardware.shared_limit;
    case FIELD_DETERMINISTIC: return query->deterministic;
    case FIELD_BATCH_INVARIANT: return query->batch_invariant;
    default: return query->problem->fields[field];
    }
}

static const int64_t* find_parameter(const Parameters* parameters, uint32_t id) {
    for (int i = 0; parameters && i < parameters->count; ++i)
        if (parameters->ids[i] == id) return &parameters->values[i];
    return NULL;
}

static void work_out(const Scope* scope, const Node* node, Number* value);

// Most nodes have been met before, in this evaluation.
__attribute__((always_inline)) static inline const Number* value_of(const Scope* scope, NodeId id) {
    Remembered* known = &scope->nodes[id];
    if (known->evaluation != scope->evaluation) {
        work_out(scope, &scope->query->library->nodes[id], &known->value);
        known->evaluation = scope->evaluation;
    }
    return &known->value;
}

static Number evaluate(const Scope* scope, NodeId id) { return *value_of(scope, id); }

static void work_out(const Scope* scope, const Node* node, Number* value) {
    switch (node->operation) {
    case OP_INTEGER: return keep(value, integer((int64_t)((uint64_t)node->b << 32 | node->a)));
    case OP_REAL: return keep(value, real(scope->query->library->reals[node->a]));
    case OP_TEXT: return keep(value, (Number){.integer = node->a, .type = IS_TEXT});
    case OP_FIELD: return keep(value, integer((int64_t)field_of(scope->query, node->a)));
    case OP_REAL_FIELD: return keep(value, real(field_of(scope->query, node->a)));
    case OP_CONSTANT: return copy(value, value_of(scope, scope->constants[node->a]));
    case OP_PARAMETER: return keep(value, integer(*find_parameter(scope->parameters, node->a)));
    }
    const Number* a = value_of(scope, node->a);
    switch (node->operation) {
    case OP_IF: return copy(value, value_of(scope, is_true(*a) ? node->b : node->c));
    case OP_AND: return is_true(*a) ? copy(value, value_of(scope, node->b)) : keep(value, integer(0));
    case OP_OR: return is_true(*a) ? keep(value, integer(1)) : copy(value, value_of(scope, node->b));
    case OP_NOT: return keep(value, integer(!is_true(*a)));
    }
    const Number* b = value_of(scope, node->b);  // node 0, a zero, where the operator has one operand
    if (node->operation == OP_MIN) return copy(value, is_less(a, b) ? a : b);
    if (node->operation == OP_MAX) return copy(value, is_less(b, a) ? a : b);
    apply(node->operation, a, b, value);
}

static int64_t integer_of(const Scope* scope, NodeId id) { return as_integer(evaluate(scope, id)); }

// Returns false, and says why if there is a writer.
PRINTS(2) static bool refuse(Writer* why, const char* format, ...) {
    if (!why) return false;
    char reason[512];
    va_list values;
    va_start(values, format);
    vsnprintf(reason, sizeof reason, format, values);
    va_end(values);
    write_text(why, reason);
    return false;
}

static void write_sentence(Writer* why, const Scope* scope, const Rule* rule) {
    const tw_library* library = scope->query->library;
    const uint32_t* values = list_of(library, rule->values);
    for (const char* at = text_of(library, rule->sentence); *at; ++at) {
        const Number value = *at == 1 ? evaluate(scope, *values++) : integer(0);
        if (*at != 1) write_bytes(why, at, 1);
        else if (value.type == IS_TEXT) write_text(why, text_of(library, (TextId)value.integer));
        else write_real(why, as_real(value));
    }
}

static bool is_made(const Scope* scope, const LaunchRecipe* launch) {
    return is_true(evaluate(scope, launch->when)) && integer_of(scope, launch->grid[0]) &&
           integer_of(scope, launch->grid[1]) && integer_of(scope, launch->grid[2]);
}

static bool fits_device(const Scope* scope, const LaunchRecipe* launch, Writer* why) {
    const tw_library* library = scope->query->library;
    for (uint32_t i = 0; i < launch->arguments.count; ++i) {
        const ArgumentRecipe* argument = &library->arguments[list_of(library, launch->arguments)[i]];
        if (argument->type != I32 && argument->type != U32) continue;
        const int64_t value = integer_of(scope, argument->value);
        if (argument->type == I32 ? value != (int32_t)value : value != (uint32_t)value)
            return refuse(why, "its argument %s would be %" PRId64 ", which does not fit %s",
                          text_of(library, argument->name), value, argument->type == I32 ? "i32" : "u32");
    }
    const uint32_t kind = library->targets[scope->query->hardware.target].kind;
    if (kind == CPU) return true;
    for (int axis = 0; axis < 3; ++axis) {
        const int64_t blocks = integer_of(scope, launch->grid[axis]);
        int64_t limit = axis ? 65535 : INT32_MAX;
        if (kind == HIP) limit = smaller(limit, UINT32_MAX / larger(integer_of(scope, launch->block[axis]), 1));
        if (blocks > limit)
            return refuse(why, "its grid would have %" PRId64 " blocks along %c; the device takes %" PRId64, blocks,
                          "xyz"[axis], limit);
    }
    const int64_t needed = integer_of(scope, launch->shared_bytes), limit = scope->query->hardware.shared_limit;
    return needed <= limit ||
           refuse(why, "it needs %" PRId64 " bytes of shared memory; the device has %" PRId64, needed, limit);
}

static bool settle_parameters(const Scope* scope, const Recipe* recipe, const Parameters* pinned, Parameters* settled) {
    const tw_library* library = scope->query->library;
    int taken = 0;
    for (settled->count = 0; settled->count < (int)recipe->parameters.count; ++settled->count) {
        const Parameter* parameter = &library->parameters[list_of(library, recipe->parameters)[settled->count]];
        const int64_t* given = find_parameter(pinned, parameter->id);
        if (given && *given < parameter->least && *given != integer_of(scope, parameter->usual)) return false;
        settled->ids[settled->count] = parameter->id;
        settled->values[settled->count] = given ? *given : integer_of(scope, parameter->usual);
        taken += given != NULL;
    }
    return !pinned || taken == pinned->count;
}

// Whether the instance accepts the query, with any launch parameters pinned. If so, fills in the choice.
static bool accepts(const Query* query, const Instance* instance, const Parameters* pinned, Choice* choice,
                    Writer* why) {
    const tw_library* library = query->library;
    if (&library->kinds[instance->kind] != query->kind)
        return refuse(why, "it is for another target, operation, type or epilogue");
    const uint32_t* optional = list_of(library, query->kind->optional);
    for (uint32_t i = 0; i < query->kind->optional.count; i += 3)
        if (optional[i + 2] != NONE && query->problem->fields[optional[i]] != optional[i + 1])
            return refuse(why, "%s", text_of(library, optional[i + 2]));
    const Recipe* recipe = &library->recipes[instance->recipe];
    choice->instance = instance;
    choice->reason = "model";
    choice->evaluation = ++query->thread->evaluation;
    const Scope scope = scope_of(query, choice);
    if (!settle_parameters(&scope, recipe, pinned, &choice->parameters))
        return refuse(why, "it does not take these launch parameters");
    for (uint32_t i = 0; i < recipe->rules.count; ++i) {
        const Rule* rule = &library->rules[list_of(library, recipe->rules)[i]];
        if (is_true(evaluate(&scope, rule->holds))) continue;
        if (why) write_sentence(why, &scope, rule);
        return false;
    }
    for (uint32_t i = 0; i < recipe->launches.count; ++i) {
        const LaunchRecipe* launch = &library->launches[list_of(library, recipe->launches)[i]];
        if (is_made(&scope, launch) && !fits_device(&scope, launch, why)) return false;
    }
    choice->estimate = as_real(evaluate(&scope, recipe->cost));
    return true;
}

// The inputs of cuTensorMapEncodeTiled or cuTensorMapEncodeIm2col.
typedef struct {
    int64_t is_im2col, rank, data_type, interleave, swizzle, l2_promotion, oob_fill, channels_per_pixel,
        pixels_per_column;
    int64_t dims[5], strides[5], box[5], element_strides[5], lower_corner[5], upper_corner[5];
} TensorMap;

enum { WORKSPACE = MOST_ARRAYS, NO_BUFFER };  // after the problem's arrays, among a call's addresses

// An argument that waits for the address of a buffer.
typedef struct {
    uint32_t offset;
    int slot;
    int64_t byte_offset;
    TensorMap* map;
} Address;

typedef struct {
    const LaunchRecipe* recipe;
    TextId binary, symbol;
    int64_t grid[3], block[3], cluster[3], shared_bytes;
    bool is_dependent;
    unsigned char* arguments;  // with zeros for the addresses
    Address* addresses;
    int address_count;
    void* function;  // once it is loaded
} Launch;

typedef struct {
    int64_t workspace_bytes;
    Launch* launches;
    int count;
} Solution;

static void free_solution(Solution* solution) {
    for (int i = 0; i < solution->count; ++i) {
        Launch* launch = &solution->launches[i];
        for (int j = 0; j < launch->address_count; ++j) free(launch->addresses[j].map);
        free(launch->addresses);
        free(launch->arguments);
    }
    free(solution->launches);
    *solution = (Solution){0};
}

// Recipes name a formula's operands by their place.
static int slot_of(const Problem* problem, const char* buffer) {
    const OperationCode* code = problem->given.operation->code;
    if (code->recipe_name && !strcmp(buffer, code->recipe_name)) buffer = code->buffer;
    const size_t prefix = strlen(OPERAND_PREFIX);
    const int operand = strncmp(buffer, OPERAND_PREFIX, prefix) ? -1 : buffer[prefix] - '0';
    for (int slot = 0; slot < problem->array_count; ++slot) {
        const Array* array = &problem->arrays[slot];
        if (array->operand == operand && (operand >= 0 || !strcmp(array->name, buffer))) return slot;
    }
    return strcmp(buffer, "workspace") ? NO_BUFFER : WORKSPACE;
}

static tw_status record_argument(const Scope* scope, const ArgumentRecipe* argument, Launch* launch) {
    const tw_library* library = scope->query->library;
    unsigned char* at = launch->arguments + argument->offset;
    if (argument->type == F32) {
        const float value = (float)as_real(evaluate(scope, argument->value));
        memcpy(at, &value, sizeof value);
    } else if (argument->type < POINTER) {
        const int64_t value = integer_of(scope, argument->value);
        memcpy(at, &value, argument->type == I64 ? 8 : 4);  // both architectures are little-endian
    } else {
        const int slot = slot_of(scope->query->problem, text_of(library, (TextId)integer_of(scope, argument->buffer)));
        if (slot == NO_BUFFER) return TW_OK;
        Address* address = &launch->addresses[launch->address_count++];
        *address = (Address){argument->offset, slot, integer_of(scope, argument->value), NULL};
        if (argument->type == POINTER) return TW_OK;
        int64_t inputs[sizeof(TensorMap) / sizeof(int64_t)];
        for (int i = 0; i < COUNT(inputs); ++i) inputs[i] = integer_of(scope, list_of(library, argument->inputs)[i]);
        if (!(address->map = malloc(sizeof inputs))) return no_memory();
        memcpy(address->map, inputs, sizeof inputs);
    }
    return TW_OK;
}

static tw_status record_launch(const Scope* scope, const LaunchRecipe* recipe, Launch* launch) {
    const tw_library* library = scope->query->library;
    const uint32_t* arguments = list_of(library, recipe->arguments);
    size_t addresses = 1;
    for (uint32_t i = 0; i < recipe->arguments.count; ++i)
        addresses += library->arguments[arguments[i]].type >= POINTER;
    *launch = (Launch){
        .recipe = recipe,
        .binary = (TextId)integer_of(scope, recipe->binary),
        .symbol = (TextId)integer_of(scope, recipe->symbol),
        .shared_bytes = integer_of(scope, recipe->shared_bytes),
        .is_dependent = integer_of(scope, recipe->dependent) != 0,
        .arguments = calloc(recipe->argument_bytes + 1, 1),
        .addresses = malloc(addresses * sizeof(Address)),
    };
    if (!launch->arguments || !launch->addresses) return no_memory();
    for (int axis = 0; axis < 3; ++axis) {
        launch->grid[axis] = integer_of(scope, recipe->grid[axis]);
        launch->block[axis] = integer_of(scope, recipe->block[axis]);
        launch->cluster[axis] = integer_of(scope, recipe->cluster[axis]);
    }
    for (uint32_t i = 0; i < recipe->arguments.count; ++i)
        TRY(record_argument(scope, &library->arguments[arguments[i]], launch));
    return TW_OK;
}

// The caller frees the solution, also after a failure.
static tw_status record_solution(const Query* query, const Choice* choice, Solution* solution) {
    const tw_library* library = query->library;
    const Recipe* recipe = &library->recipes[choice->instance->recipe];
    const Scope scope = scope_of(query, choice);
    *solution = (Solution){integer_of(&scope, recipe->workspace_bytes),
                           malloc((recipe->launches.count + 1) * sizeof(Launch)), 0};
    if (!solution->launches) return no_memory();
    for (uint32_t i = 0; i < recipe->launches.count; ++i) {
        const LaunchRecipe* launch = &library->launches[list_of(library, recipe->launches)[i]];
        if (is_made(&scope, launch)) TRY(record_launch(&scope, launch, &solution->launches[solution->count++]));
    }
    return TW_OK;
}
