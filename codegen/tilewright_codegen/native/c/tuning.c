// Finds a problem's record in a tuning table, or the record of a problem nearby.

// What is known of a record once its line has been read. Where C cannot read it, it matches nothing.
typedef struct Tuned {
    bool is_read;
    uint64_t key, neighbourhood;
    double position[4];
    Hardware error_hardware;  // where `model_error` was worked out
    double model_error;
} Tuned;

typedef struct {
    LineCopy line;
    Problem problem;
} ParsedLine;

// Equal for problems that run alike: they differ only in the epilogue's numbers, or in the bias's type.
static void alike_fields(const Problem* problem, double fields[MOST_FIELDS]) {
    memcpy(fields, problem->fields, sizeof problem->fields);
    fields[FIELD_ALPHA] = fields[FIELD_BIAS_IS_INPUT] = 0;
    fields[FIELD_BETA] = fields[FIELD_BETA] != 0;
    fields[FIELD_BIAS_KIND] = has_bias(problem);
    for (int i = 0; i < MOST_OPERANDS; ++i) fields[FIELD_OPERANDS + i * OPERAND_FIELDS + OPERAND_VALUE] = 0;
}

static Tuned locate(const Problem* problem) {
    double fields[MOST_FIELDS];
    uint64_t words[MOST_FIELDS + 1], traits[MOST_TRAITS + 1] = {hash_bytes(problem->kind, strlen(problem->kind))};
    memcpy(traits + 1, problem->neighbourhood, sizeof problem->neighbourhood);
    alike_fields(problem, fields);
    *words = *traits;
    *traits += (uint64_t)fields[FIELD_TF32];
    for (int i = 0; i < MOST_FIELDS; ++i) words[i + 1] = (uint64_t)(int64_t)fields[i];
    Tuned tuned = {
        .is_read = true, .key = hash_words(words, COUNT(words)), .neighbourhood = hash_words(traits, COUNT(traits))};
    for (int i = 0; i < 4; ++i) tuned.position[i] = log2(fmax(problem->gemm_sizes[i], 1));
    return tuned;
}

static tw_status read_record(const tw_library* library, const Record* record, ParsedLine* parsed) {
    return read_line(text_of(library, record->line), &parsed->line, &parsed->problem);
}

// Gives one for each of the table's records. `room` is for reading their lines, which happens once.
static tw_status open_table(const tw_library* library, const Table* table, ParsedLine* room, Tuned** entries) {
    lock();
    LibraryState* state = library->state;
    if (!state->tuned) state->tuned = calloc(library->table_count, sizeof(Tuned*));
    Tuned** kept = state->tuned ? &state->tuned[table - library->tables] : NULL;
    if (kept && !*kept && (*kept = calloc(table->records.count, sizeof(Tuned))))
        for (uint32_t i = 0; i < table->records.count; ++i)
            if (!read_record(library, &library->records[table->records.first + i], room))
                (*kept)[i] = locate(&room->problem);
    *entries = kept ? *kept : NULL;
    unlock();
    return *entries ? TW_OK : no_memory();
}

// These two give the record's place in its table, or -1. A record only suggests an instance, whose rules still run.
// So equal hashes are taken for equal problems.
static int exact_record(const Table* table, const Tuned* entries, const Tuned* wanted) {
    for (uint32_t i = 0; i < table->records.count; ++i)
        if (entries[i].is_read && entries[i].key == wanted->key) return (int)i;
    return -1;
}

static int nearest_record(const Table* table, const Tuned* entries, const Tuned* wanted) {
    int nearest = -1;
    double least = INFINITY;
    for (uint32_t i = 0; i < table->records.count; ++i) {
        if (!entries[i].is_read || entries[i].neighbourhood != wanted->neighbourhood) continue;
        double distance = 0;
        for (int axis = 0; axis < 4; ++axis) distance += fabs(entries[i].position[axis] - wanted->position[axis]);
        if (distance < least) {
            least = distance;
            nearest = (int)i;
        }
    }
    return least <= log2(NEARBY_FACTOR) ? nearest : -1;
}
