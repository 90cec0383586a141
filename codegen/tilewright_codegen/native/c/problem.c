// What the problems of all operations share. An operation's own file checks its keys and works out its fields.

enum { MOST_ARRAYS = 16 + MOST_OPERANDS, MOST_TRAITS = 12 };
enum { INTEGER, REAL, SWITCH, WORD, SIZES, UNREAD };  // the types of keys; the last has no C side
enum { SCALAR, COLUMN, ROW, FULL };
static const char* const OPERAND_KINDS[] = {"scalar", "column", "row", "full", NULL};

typedef struct {
    const char* name;
    int place, type;
    bool is_required;
} Key;

// One key's value. `count` is 0 where it is not given, and counts all sizes, kept or not.
typedef struct {
    int count;
    union {
        int64_t integers[MOST_AXES];
        double real;
        const char* text;
    };
} Value;

typedef struct {
    const char *name, *dtype;
    int kind, stride_count;
    bool is_number;
    double value;
    int64_t strides[MOST_AXES], align;
} Operand;

// A problem as it was stated. Settling leaves out what makes no difference, so a changed copy can be settled again.
typedef struct {
    const struct Operation* operation;
    Value values[MOST_KEYS];
    Operand operands[MOST_OPERANDS];
    int operand_count;
} Statement;

typedef struct {
    Statement given;
    double fields[MOST_FIELDS];  // whole numbers end at 2^48, so they are exact
    Array arrays[MOST_ARRAYS];   // the output first
    int array_count, dtype, out_dtype, bias_dtype;
    int epilogue_dtype;  // the type that the epilogue gives
    bool has_formula, is_gated;
    const char *direction, *weight;
    double gemm_sizes[4];
    int64_t neighbourhood[MOST_TRAITS];  // what a tuned problem must share with it, beside its kind
    char kind[12 * LONGEST_FORMULA];     // its form while it is being settled
} Problem;

// Under batch_invariant, instances are ranked on the first problem and must accept the others.
typedef struct {
    Statement problems[4];
    int count;
    bool is_general;
} Probes;

typedef struct Operation {
    const char* name;
    const Key* keys;             // ending with a null name
    const char* const* buffers;  // ending with NULL
    const struct OperationCode* code;
    const char* runs_on;  // the operation of its instances
} Operation;

struct Call;

// What an operation's own file defines, as NAME_code.
typedef struct OperationCode {
    // Checks `given`, and fills in the rest of the problem. It ends with `finish_problem`.
    tw_status (*settle)(Problem*);
    // May be null. Undoes what a formula does to the other keys.
    void (*drop_formula)(const Problem*, Statement*);
    // May be null. Gives the probes of a round, or false after the last.
    bool (*invariance_probes)(const Problem*, int round, Probes*);
    // Reads the operation's public struct.
    tw_status (*read_call)(const void* arguments, struct Call*);
    // May be null. A buffer's name, and what recipes call it.
    const char *buffer, *recipe_name;
} OperationCode;

static const Operation* find_operation(const char* name);

static const char* key_name(const Problem* problem, int place) {
    const Key* key = problem->given.operation->keys;
    while (key->name && key->place != place) ++key;
    return key->name ? key->name : "a value";
}

static void set_integer(Statement* given, int key, int64_t value) {
    given->values[key] = (Value){1, .integers = {value}};
}
static void set_text(Statement* given, int key, const char* text) { given->values[key] = (Value){1, .text = text}; }
static void unset(Statement* given, int key) { given->values[key].count = 0; }
static bool is_given(const Problem* problem, int key) { return problem->given.values[key].count > 0; }

static bool is_on(const Problem* problem, int key) {
    return is_given(problem, key) && problem->given.values[key].integers[0];
}

static const char* text_or(const Problem* problem, int key, const char* usual) {
    return is_given(problem, key) ? problem->given.values[key].text : usual;
}

static tw_status check_range(const char* name, int64_t value, int64_t least) {
    if (value < least) return invalid("%s must be at least %" PRId64 ", not %" PRId64, name, least, value);
    return value > MOST_ELEMENTS ? invalid("%s is past the limit of 2^48", name) : TW_OK;
}

// One of a key's numbers, or `usual` if the key is not given.
static tw_status whole_number(const Problem* problem, int key, int index, int64_t least, int64_t usual,
                              int64_t* value) {
    *value = is_given(problem, key) ? problem->given.values[key].integers[index] : usual;
    if (!is_given(problem, key) || (*value >= least && *value <= MOST_ELEMENTS)) return TW_OK;
    return check_range(key_name(problem, key), *value, least);
}

static tw_status finite_number(const Problem* problem, int key, double usual, double* value) {
    *value = (is_given(problem, key) ? problem->given.values[key].real : usual) + 0.0;
    if (fabs(*value) < F32_OVERFLOW) return TW_OK;
    return invalid("%s must be a finite number that fits f32", key_name(problem, key));
}

static tw_status not_among(const char* name, const char* text, const char* const* choices) {
    char list[256];
    Writer writer = writer_on(list, sizeof list);
    for (int i = 0; choices[i]; ++i) write_format(&writer, i ? ", %s" : "%s", choices[i]);
    return invalid("%.80s must be one of %s, not '%.60s'", name, list, text);
}

// The first choice is the default.
static tw_status one_of(const Problem* problem, int key, const char* const* choices, int* place) {
    *place = is_given(problem, key) ? place_among(text_or(problem, key, ""), choices) : 0;
    return *place >= 0 ? TW_OK : not_among(key_name(problem, key), text_or(problem, key, ""), choices);
}

// One finer than an element's size is raised to it.
static tw_status alignment(const char* name, int64_t value, int dtype, int* align) {
    TRY(check_range(name, value, 1));
    if (value & (value - 1)) return invalid("%s must be a power of two, not %" PRId64, name, value);
    *align = (int)larger(smaller(value, FULL_ALIGNMENT), size_of(dtype));
    return TW_OK;
}

// Reads a key such as x_strides, which has a value for each of the array's axes.
static tw_status settle_strides(const Problem* problem, int key, const int64_t* dense, Array* array) {
    const int count = problem->given.values[key].count;
    if (count && count != array->rank)
        return invalid("%s_strides needs %d values, one for each axis", array->name, array->rank);
    for (int axis = 0; axis < array->rank; ++axis) {
        TRY(whole_number(problem, key, axis, -MOST_ELEMENTS, dense[axis], &array->strides[axis]));
        TRY(check_range(key_name(problem, key), array->strides[axis], -MOST_ELEMENTS));
    }
    keep_used_strides(array->shape, array->rank, array->strides);
    return TW_OK;
}

// From the array's own key, or else from the one that all arrays share.
static tw_status settle_alignment(const Problem* problem, int own_key, int shared_key, Array* array) {
    const int key = is_given(problem, own_key) ? own_key : shared_key;
    int64_t align;
    TRY(whole_number(problem, key, 0, 1, FULL_ALIGNMENT, &align));
    return alignment(key_name(problem, key), align, array->dtype, &array->align);
}

static tw_status find_dtype(const char* text, int* dtype) {
    char start[sizeof "torch."] = "";
    memcpy(start, text, strnlen(text, sizeof start - 1));
    for (int i = 0; i < COUNT(DTYPE_SPELLINGS); ++i) {
        *dtype = DTYPE_SPELLINGS[i].dtype;
        if (spells(spells(start, "torch.", "") ? text + strlen(start) : text, DTYPE_SPELLINGS[i].text, "_"))
            return TW_OK;
    }
    return invalid("unknown data type '%.60s'; the types are " DTYPE_NAMES, text);
}

static tw_status settle_types(Problem* problem) {
    TRY(find_dtype(text_or(problem, KEY_DTYPE, "f32"), &problem->dtype));
    const DType* type = &DTYPES[problem->dtype];
    if (!type->outputs) return invalid("%s is an output type only", type->name);
    const char* out = text_or(problem, KEY_OUT_DTYPE, "");
    problem->out_dtype = type->usual_output;
    if (*out) TRY(find_dtype(out, &problem->out_dtype));
    problem->epilogue_dtype = problem->out_dtype;
    int precision = 0;
    if (*text_or(problem, KEY_PRECISION, "")) TRY(one_of(problem, KEY_PRECISION, PRECISIONS, &precision));
    problem->fields[FIELD_TF32] = precision && problem->dtype == DTYPE_F32;
    if (type->outputs >> problem->out_dtype & 1) return TW_OK;
    return invalid("%s inputs do not give %s", type->name, DTYPES[problem->out_dtype].name);
}

// The type of a bias or of a formula's array.
static tw_status epilogue_type(const Problem* problem, const char* name, const char* text, int* dtype) {
    *dtype = problem->epilogue_dtype;
    if (text && *text) TRY(find_dtype(text, dtype));
    if (*dtype == DTYPE_F32 || *dtype == problem->dtype || *dtype == problem->epilogue_dtype) return TW_OK;
    return invalid("%.60s must be f32, the inputs' or the output type, not %s", name, DTYPES[*dtype].name);
}

enum { AS_NUMBER, AS_F32, AS_OUTPUT, AS_INPUT };

static int type_role(const Problem* problem, int dtype) {
    return dtype == DTYPE_F32 ? AS_F32 : dtype == problem->epilogue_dtype ? AS_OUTPUT : AS_INPUT;
}

static bool has_bias(const Problem* problem) { return problem->fields[FIELD_BIAS_KIND] != 0; }

static tw_status check_operand_name(const char* const* names, int index) {
    const char *name = names[index], *end = name;
    while (is_word(*end)) ++end;
    const size_t length = (size_t)(end - name);
    if (*end || !length || is_digit(*name))
        return invalid("an operand's name is letters, digits and _, not '%.60s'", name);
    if (find_name(PRODUCT_NAMES, name, length) >= 0 || find_name(FUNCTION_NAMES, name, length) >= 0)
        return invalid("%s has a meaning in every formula; give the operand another name", name);
    return find_name(names, name, length) < index ? invalid("the operand %.60s is given twice", name) : TW_OK;
}

static tw_status settle_formula(Problem* problem, bool takes_activation) {
    Statement* given = &problem->given;
    const char* names[MOST_OPERANDS + 1] = {NULL};
    for (int i = 0; i < given->operand_count; ++i) {
        names[i] = given->operands[i].name;
        TRY(check_operand_name(names, i));
    }
    Formula formula;
    Writer form = writer_on(problem->kind, sizeof problem->kind);
    TRY(read_formula(text_or(problem, KEY_EPILOGUE, ""), names, &formula, &form));
    Operand ordered[MOST_OPERANDS];
    for (int i = 0; i < given->operand_count; ++i) ordered[i] = given->operands[formula.order[i]];
    memcpy(given->operands, ordered, (size_t)given->operand_count * sizeof(Operand));
    problem->fields[FIELD_ACTIVATION] = formula.activations[0];
    problem->fields[FIELD_OUTER_ACTIVATION] = formula.activations[1];
    problem->is_gated = formula.is_gated;
    problem->has_formula = !formula.is_plain || (!takes_activation && formula.activations[0]);
    if (!problem->has_formula) {
        *problem->kind = 0;
        set_text(given, KEY_EPILOGUE, "");
        if (formula.activations[0]) set_text(given, KEY_ACTIVATION, ACTIVATIONS[formula.activations[0]]);
    }
    return TW_OK;
}

// Needs the types.
static tw_status settle_epilogue(Problem* problem, bool takes_activation) {
    const bool bias = is_on(problem, KEY_BIAS);
    TRY(epilogue_type(problem, "bias", bias ? text_or(problem, KEY_BIAS_DTYPE, "") : "", &problem->bias_dtype));
    const int role = bias ? type_role(problem, problem->bias_dtype) : 0;
    problem->fields[FIELD_BIAS_KIND] = (double)smaller(role, AS_OUTPUT);
    problem->fields[FIELD_BIAS_IS_INPUT] = role == AS_INPUT;
    int activation;
    TRY(one_of(problem, KEY_ACTIVATION, ACTIVATIONS, &activation));
    problem->fields[FIELD_ACTIVATION] = activation;
    if (!*text_or(problem, KEY_EPILOGUE, "")) {
        if (!problem->given.operand_count) return TW_OK;
        return invalid("the operand %.60s needs an epilogue that uses it", problem->given.operands[0].name);
    }
    if (activation)
        return invalid("give an activation or an epilogue, not both; write %s(...) in the formula",
                       ACTIVATIONS[activation]);
    return settle_formula(problem, takes_activation);
}

static tw_status settle_gating(const Problem* problem, int key, int* gating) {
    TRY(one_of(problem, key, GATINGS, gating));
    return *gating && !problem->is_gated
               ? invalid("gating=%s needs an epilogue that uses gate and up", GATINGS[*gating])
               : TW_OK;
}

// Adds a buffer, and sets its unused strides to 0. The output is `arrays[0]`, whenever it is added.
static tw_status add_array(Problem* problem, Array* array) {
    array->operand = -1;
    TRY(measure(array));
    problem->arrays[strcmp(array->name, "out") ? ++problem->array_count : 0] = *array;
    return TW_OK;
}

static tw_status add_vector(Problem* problem, const char* name, int64_t length, int dtype) {
    Array vector = {
        .name = name, .rank = 1, .dtype = dtype, .align = size_of(dtype), .shape = {length}, .strides = {1}};
    return add_array(problem, &vector);
}

// The place of a buffer that has been added.
static int slot_of_own(const Problem* problem, const char* name) {
    int slot = 0;
    while (strcmp(problem->arrays[slot].name, name)) ++slot;
    return slot;
}

static void set_fields(Problem* problem, int first, const int64_t* values, int count) {
    for (int i = 0; i < count; ++i) problem->fields[first + i] = (double)values[i];
}

// For each kind of a formula's array: the output's axes along which it may vary, as bits, or -1 if the operation does
// not take it; and its usual strides. `fields` says which of an operand's stride fields each axis goes to.
// `result` is what the arrays broadcast against, if that is not the output.
typedef struct {
    int axes[4];
    int64_t strides[4][MOST_AXES];
    int fields[MOST_AXES];
    const Array* result;
} OperandRules;

static tw_status settle_operand(Problem* problem, int index, const OperandRules* rules) {
    const Operand* operand = &problem->given.operands[index];
    const char *name = operand->name, *kind = OPERAND_KINDS[operand->kind];
    double* fields = problem->fields + FIELD_OPERANDS + index * OPERAND_FIELDS;
    if (rules->axes[operand->kind] < 0)
        return invalid("%.60s is %s, which a %s does not take", name, kind, problem->given.operation->name);
    if (operand->is_number) {
        if (isfinite(operand->value) && !(fabs(operand->value) < F32_OVERFLOW))
            return invalid("%.60s must be a number that fits f32", name);
        fields[OPERAND_VALUE] = operand->value + 0.0;
        fields[OPERAND_ALIGN] = FULL_ALIGNMENT;
        return TW_OK;
    }
    Array array = rules->result ? *rules->result : problem->arrays[0];
    array.name = name;
    array.operand = index;
    if (operand->stride_count && operand->stride_count != array.rank)
        return invalid("%.60s needs %d strides, one for each axis of the output", name, array.rank);
    memcpy(array.strides, operand->stride_count ? operand->strides : rules->strides[operand->kind],
           sizeof array.strides);
    keep_used_strides(array.shape, array.rank, array.strides);
    for (int axis = 0; axis < array.rank; ++axis) {
        TRY(check_range("an operand's stride", array.strides[axis], -MOST_ELEMENTS));
        if (!array.strides[axis]) array.shape[axis] = smaller(array.shape[axis], 1);
        else if (!(rules->axes[operand->kind] >> axis & 1))
            return invalid("%.60s is %s, which its strides are not", name, kind);
        fields[OPERAND_STRIDES + rules->fields[axis]] = (double)array.strides[axis];
    }
    TRY(epilogue_type(problem, name, operand->dtype, &array.dtype));
    TRY(alignment("an operand's alignment", operand->align, array.dtype, &array.align));
    TRY(measure(&array));
    fields[OPERAND_TYPE] = type_role(problem, array.dtype);
    fields[OPERAND_ALIGN] = array.align;
    problem->arrays[++problem->array_count] = array;
    return TW_OK;
}

// Needs the operation's own buffers. `sum_length` is the most products that go into one element of the output.
static tw_status finish_problem(Problem* problem, const OperandRules* rules, int64_t sum_length, const char* gating) {
    for (int i = 0; i < problem->given.operand_count; ++i) TRY(settle_operand(problem, i, rules));
    ++problem->array_count;  // the output
    if (overlaps_itself(&problem->arrays[0])) return invalid("out shares bytes with itself; check its strides");
    const int64_t most_terms = DTYPES[problem->dtype].most_terms;
    problem->fields[FIELD_LONG_SUMS] = most_terms && sum_length > most_terms;
    Writer kind = {problem->kind, sizeof problem->kind, strlen(problem->kind)};
    const char* words[] = {problem->is_gated ? gating : "", problem->given.operation->runs_on, problem->direction,
                           DTYPES[problem->dtype].name,     DTYPES[problem->out_dtype].name,   problem->weight};
    for (int i = 0; i < COUNT(words); ++i) {
        write_text(&kind, "|");
        write_text(&kind, words[i]);
    }
    return TW_OK;
}

static void start_statement(Statement* given, const Operation* operation) {
    given->operation = operation;
    given->operand_count = 0;
    for (int key = 0; key < MOST_KEYS; ++key) unset(given, key);
}

// Starts a probe with the problem's types, weights and formula, and with these of its other keys.
static void start_probe(const Problem* problem, const int* kept, int count, Statement* probe) {
    static const int SHARED_KEYS[] = {KEY_DTYPE, KEY_OUT_DTYPE, KEY_EPILOGUE,  KEY_WEIGHT,
                                      KEY_GROUP, KEY_ZEROS,     KEY_ACT_ORDER, KEY_PRECISION};
    const Statement* given = &problem->given;
    start_statement(probe, given->operation);
    for (int i = 0; i < COUNT(SHARED_KEYS); ++i) probe->values[SHARED_KEYS[i]] = given->values[SHARED_KEYS[i]];
    for (int i = 0; i < count; ++i) probe->values[kept[i]] = given->values[kept[i]];
    for (; probe->operand_count < given->operand_count; ++probe->operand_count) {
        Operand* operand = &probe->operands[probe->operand_count];
        *operand = given->operands[probe->operand_count];
        operand->stride_count = 0;
        operand->align = FULL_ALIGNMENT;
    }
}

static tw_status settle(Problem* problem) {
    memset(problem->fields, 0, sizeof problem->fields);
    memset(problem->neighbourhood, 0, sizeof problem->neighbourhood);
    problem->array_count = *problem->kind = 0;
    problem->has_formula = problem->is_gated = false;
    problem->direction = "forward";
    problem->weight = "";
    return problem->given.operation->code->settle(problem);
}

static tw_status without_formula(const Problem* problem, Problem* plain) {
    const OperationCode* code = problem->given.operation->code;
    plain->given = problem->given;
    plain->given.operand_count = 0;
    unset(&plain->given, KEY_EPILOGUE);
    if (code->drop_formula) code->drop_formula(problem, &plain->given);
    return settle(plain);
}
