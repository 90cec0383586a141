// Picks the instance for a problem: the caller's, the override, the tuning file's, the shipped table's, the model's.
// It follows tilewright/select/selector.py step by step.

// Selection's larger values, which would not fit a small stack.
typedef struct {
    Problem other;
    ParsedLine record;
    Probes probes;
    Problem probe_problems[4];
} SelectionRoom;

static Query query_for(Query query, const Problem* problem) {
    const tw_library* library = query.library;
    query.problem = problem;
    query.kind = NULL;
    for (const Kind* kind = library->kinds; !query.kind && kind < library->kinds + library->kind_count; ++kind)
        if (kind->target == query.hardware.target && !strcmp(text_of(library, kind->key), problem->kind)) query.kind = kind;
    return query;
}

// Also by the name that one of the target's bases has for it.
static const Instance* find_instance(const tw_library* library, uint32_t target, const char* name, size_t length) {
    const size_t owner = smaller((int64_t)strcspn(name, "."), (int64_t)length);
    const bool is_inherited = has_text(library, library->targets[target].bases, name, owner);
    for (const Instance* each = library->instances; each < library->instances + library->instance_count; ++each) {
        const char* own = text_of(library, each->name);
        const size_t skipped = is_inherited ? owner : 0;
        if (is_inherited) own += strcspn(own, ".");
        if ((!is_inherited || each->target == target) && !strncmp(own, name + skipped, length - skipped) &&
            !own[length - skipped])
            return each;
    }
    return NULL;
}

static tw_status unserved(const Query* query, const char* disabled) {
    const tw_library* library = query->library;
    const Problem* problem = query->problem;
    char text[MESSAGE_BYTES];
    Writer message = writer_on(text, sizeof text);
    write_format(&message, "the library has no instance for %s that accepts `",
                 target_name(library, query->hardware.target));
    write_line(&message, &problem->given);
    write_text(&message, "`: ");
    if (!query->kind && problem->has_formula)
        write_text(&message, "none has these types and this formula. Add it under `epilogues:` in a spec");
    else if (!query->kind)
        write_format(&message, "none is for %s to %s", DTYPES[problem->dtype].name, DTYPES[problem->out_dtype].name);
    for (uint32_t i = 0; query->kind && i < query->kind->instances.count && i < 3; ++i) {
        const Instance* instance = &library->instances[list_of(library, query->kind->instances)[i]];
        Choice choice;
        write_format(&message, "for %s, ", text_of(library, instance->name));
        if (accepts(query, instance, NULL, &choice, &message))
            write_text(&message, is_disabled(library, instance, disabled) ? "TILEWRIGHT_DISABLE names it"
                                                                          : "it does not take every m");
        write_text(&message, "; ");
    }
    if (query->kind) write_text(&message, "a spec with `mnk_padding` and `repack: true` takes any size and layout");
    return fail(TW_UNSERVED, "%s", text);
}

static tw_status force(const Query* query, const Instance* instance, const Parameters* pinned, Choice* choice) {
    char reason[512];
    Writer why = writer_on(reason, sizeof reason);
    if (accepts(query, instance, pinned, choice, &why)) return TW_OK;
    return fail(TW_UNSERVED, "%s does not accept the problem: %s", text_of(query->library, instance->name), reason);
}

// The recorded parameters may not suit this call, as an atomic split does not suit a deterministic one.
static bool follows_record(const Query* query, const Record* record, uint32_t instance, const char* disabled,
                           Choice* choice) {
    const tw_library* library = query->library;
    if (instance == NONE || is_disabled(library, &library->instances[instance], disabled)) return false;
    Parameters pinned = {.count = (int)record->parameters.count / 2};
    for (int i = 0; i < pinned.count; ++i) {
        pinned.ids[i] = list_of(library, record->parameters)[2 * i];
        pinned.values[i] = (int32_t)list_of(library, record->parameters)[2 * i + 1];
    }
    return accepts(query, &library->instances[instance], &pinned, choice, NULL) ||
           accepts(query, &library->instances[instance], NULL, choice, NULL);
}

// By how much the model underrates a tuned winner at its own problem.
static tw_status model_error(const Query* query, const Record* record, Tuned* tuned, ParsedLine* room, double* error) {
    lock();
    const Hardware hardware = tuned->error_hardware;
    *error = hardware.units == query->hardware.units && hardware.shared_limit == query->hardware.shared_limit ? tuned->model_error : 0;
    unlock();
    if (*error != 0) return TW_OK;
    TRY(read_record(query->library, record, room));
    Query own = query_for(*query, &room->problem);
    own.deterministic = true;
    Ranking ranking;
    Choice winner, best;
    const tw_status status = rank(&own, "", &ranking);
    const bool has_both = !status && follows_record(&own, record, record->plain_instance, "", &winner) &&
                          next_ranked(&own, &ranking, &best);
    free(ranking.candidates);
    TRY(status);
    *error = has_both ? fmax(winner.estimate / fmax(best.estimate, 1e-9), 1) : 1;
    lock();
    tuned->error_hardware = query->hardware;
    tuned->model_error = *error;
    unlock();
    return TW_OK;
}

typedef struct {
    const Record* record;
    Tuned* tuned;
} Neighbour;

// The winner of the nearest tuned problem, unless the model sees a cliff between the two.
static tw_status choose_by_model(const Query* query, Ranking* ranking, const Neighbour* nearby, int count,
                                 const char* disabled, SelectionRoom* room, Choice* choice) {
    Choice best = {.instance = NULL};
    for (const Neighbour* each = nearby; each < nearby + count; ++each) {
        if (!follows_record(query, each->record, each->record->instance, disabled, choice)) continue;
        // Within reach of the least estimate, it is within reach of the best instance, which need not be solved.
        for (int is_solved = ranking->least == INFINITY; is_solved < 2; ++is_solved) {
            if (is_solved && !best.instance && !next_ranked(query, ranking, &best)) return unserved(query, disabled);
            const double least = is_solved ? best.estimate : ranking->least;
            double error;
            if (choice->estimate <= least * NEARBY_SLACK) return TW_OK;
            TRY(model_error(query, each->record, each->tuned, &room->record, &error));
            if (choice->estimate <= least * error * NEARBY_SLACK) return TW_OK;
        }
    }
    if (!best.instance && !next_ranked(query, ranking, &best)) return unserved(query, disabled);
    *choice = best;
    return TW_OK;
}

static bool applies(const Query* query, const Table* table) {
    if (!table->is_tuned) return true;
    if (!query->hardware.device || table->device == NONE) return !query->hardware.device && table->device == NONE;
    return !strcmp(text_of(query->library, table->device), query->hardware.device->name);
}

static tw_status choose_usually(const Query* query, const char* disabled, SelectionRoom* room, Choice* choice) {
    const tw_library* library = query->library;
    Neighbour nearby[4];  // of the problem with and without its formula, in the tuned and the shipped table
    int count = 0;
    for (int is_plain = 0; query->kind && query->kind->tables.count && is_plain <= query->problem->has_formula;
         ++is_plain) {
        if (is_plain) TRY(without_formula(query->problem, &room->other));
        const Tuned wanted = locate(is_plain ? &room->other : query->problem);
        for (uint32_t i = 0; i < query->kind->tables.count; ++i) {
            const Table* table = &library->tables[query->kind->tables.first + i];
            if (!applies(query, table)) continue;
            Tuned* entries;
            TRY(open_table(library, table, &room->record, &entries));
            const Record* records = library->records + table->records.first;
            const int exact = exact_record(table, entries, &wanted), nearest = nearest_record(table, entries, &wanted);
            if (exact >= 0 && follows_record(query, &records[exact], records[exact].instance, disabled, choice)) {
                if (!is_plain) choice->reason = table->is_tuned ? "tuned" : "shipped";
                return TW_OK;
            }
            if (nearest >= 0) nearby[count++] = (Neighbour){&records[nearest], &entries[nearest]};
        }
    }
    Ranking ranking;
    tw_status status = rank(query, disabled, &ranking);
    if (!status) status = choose_by_model(query, &ranking, nearby, count, disabled, room, choice);
    free(ranking.candidates);
    return status;
}

// Whether some instance, the best for the first probe, accepts them all.
static tw_status find_invariant(const Query* query, const char* disabled, SelectionRoom* room, Choice* found,
                                bool* exists) {
    Query probes[COUNT(room->probe_problems)];
    for (int i = 0; i < room->probes.count; ++i) {
        room->probe_problems[i].given = room->probes.problems[i];
        TRY(settle(&room->probe_problems[i]));
        probes[i] = query_for(*query, &room->probe_problems[i]);
    }
    Ranking ranking;
    const tw_status status = rank(probes, disabled, &ranking);
    for (*exists = false; !status && !*exists && next_ranked(probes, &ranking, found);) {
        Choice other;
        *exists = true;
        for (int i = 1; *exists && i < room->probes.count; ++i)
            *exists = accepts(&probes[i], found->instance, &found->parameters, &other, NULL);
    }
    free(ranking.candidates);
    return status;
}

static tw_status choose_invariant(const Query* query, const char* disabled, SelectionRoom* room, Choice* choice) {
    const OperationCode* code = query->problem->given.operation->code;
    for (int round = 0; code->invariance_probes(query->problem, round, &room->probes); ++round) {
        Choice found;
        bool exists;
        TRY(find_invariant(query, disabled, room, &found, &exists));
        if (!exists) continue;
        const tw_status status = force(query, found.instance, &found.parameters, choice);
        if (!status || room->probes.is_general) return status;
    }
    return unserved(query, disabled);
}

static tw_status choose(const Query* query, const char* named, const Settings* settings, SelectionRoom* room,
                        Choice* choice) {
    const Operation* operation = query->problem->given.operation;
    if (query->batch_invariant && !operation->code->invariance_probes)
        return invalid("a %s does not take batch_invariant", operation->name);
    const char* name = named ? named : past_spaces(settings->instance);
    size_t length = strlen(name);
    while (!named && length && is_space(name[length - 1])) --length;
    const Instance* instance = length ? find_instance(query->library, query->hardware.target, name, length) : NULL;
    if (named && !instance) return invalid("the library has no instance '%.200s'", named);
    if (instance) {
        const tw_status status = force(query, instance, NULL, choice);
        choice->reason = "override";
        if (named || !status) return status;  // TILEWRIGHT_INSTANCE is ignored where it does not apply
    }
    return (query->batch_invariant ? choose_invariant : choose_usually)(query, settings->disable, room, choice);
}
