// A problem with its instance chosen, and the launch of it on given addresses.

struct tw_plan {
    const tw_library* library;  // first in every release
    Hardware hardware;
    Choice choice;  // it has no instance where a struct call's output is empty
    Solution chosen;
    Solution threaded;  // on the CPU, the launches for `threads`, where those differ from the hardware's units
    int threads;
    bool is_serial;  // on any number of threads
    char* line;      // with a line break; the buffers' names follow it
    int array_count;
    Array arrays[];
};

static void destroy_plan(tw_plan* plan) {
    if (!plan) return;
    free_solution(&plan->chosen);
    free_solution(&plan->threaded);
    free(plan->line);
    free(plan);
}

static const Solution* solution_to_run(const tw_plan* plan) {
    return plan->threaded.launches ? &plan->threaded : &plan->chosen;
}
static const char* plan_instance(const tw_plan* plan) { return text_of(plan->library, plan->choice.instance->name); }

static size_t plan_workspace_bytes(const tw_plan* plan) {
    return (size_t)larger(plan->chosen.workspace_bytes, plan->threaded.workspace_bytes);
}

// The buffer of a formula's operand has the operand's name, unless the operation uses that.
static void write_buffer_name(Writer* writer, const Operation* operation, const Array* array) {
    const char* name = array->name;
    if (array->operand >= 0 && (!strcmp(name, "workspace") || !strncmp(name, OPERAND_PREFIX, strlen(OPERAND_PREFIX)) ||
                                find_name(operation->buffers, name, strlen(name)) >= 0))
        write_text(writer, OPERAND_PREFIX);
    write_bytes(writer, name, strlen(name) + 1);
}

static tw_status keep_texts(tw_plan* plan, const Problem* problem) {
    Writer writer = writer_on(NULL, 0);
    for (size_t size = 256; writer.length >= writer.size; size = writer.length + 1) {
        free(plan->line);
        if (!(plan->line = malloc(size))) return no_memory();
        writer = writer_on(plan->line, size);
        write_line(&writer, &problem->given);
        write_bytes(&writer, "\n", 2);
        for (int i = 0; i < plan->array_count; ++i) {
            plan->arrays[i].name = writer.length < size ? plan->line + writer.length : NULL;
            write_buffer_name(&writer, problem->given.operation, &problem->arrays[i]);
        }
    }
    return TW_OK;
}

static bool has_only_single_blocks(const Solution* solution) {
    for (int i = 0; i < solution->count; ++i)
        if (solution->launches[i].grid[0] > 1) return false;
    return true;
}

static tw_status solve_on_threads(Query query, const Choice* choice, int threads, Solution* solution) {
    Choice same;
    query.hardware.units = threads;
    TRY(force(&query, choice->instance, &choice->parameters, &same));
    return record_solution(&query, &same, solution);
}

// The number of threads shapes the grids, and never the choice or the result's bits.
static tw_status share_among_threads(tw_plan* plan, const Query* query, const Settings* settings) {
    TRY(thread_count(settings, &plan->threads));
    if (has_only_single_blocks(&plan->chosen)) {
        Solution most = {0};
        plan->is_serial =
            !solve_on_threads(*query, &plan->choice, MOST_THREADS, &most) && has_only_single_blocks(&most);
        free_solution(&most);
    }
    if (plan->is_serial || plan->threads == plan->hardware.units) return TW_OK;
    return solve_on_threads(*query, &plan->choice, plan->threads, &plan->threaded);
}

typedef struct {
    ParsedLine parsed;
    SelectionRoom selection;
} PlanningRoom;

static tw_status solve_plan(tw_plan* plan, ThreadState* thread, const tw_options* options, const Settings* settings,
                            PlanningRoom* room) {
    TRY(make_room_for_nodes(thread, plan->library));
    TRY(find_hardware(plan->library, options, &plan->hardware));
    const Query demands = {
        plan->library, thread, NULL, NULL, plan->hardware, options->deterministic != 0, options->batch_invariant != 0};
    const Query query = query_for(demands, &room->parsed.problem);
    TRY(choose(&query, options->instance, settings, &room->selection, &plan->choice));
    TRY(record_solution(&query, &plan->choice, &plan->chosen));
    for (int i = 0; i < plan->chosen.count; ++i)
        plan->chosen.launches[i].is_dependent &= strcmp(settings->dependent_launch, "0") != 0;
    return plan->library->targets[plan->hardware.target].kind == CPU ? share_among_threads(plan, &query, settings) : TW_OK;
}

// Plans the problem that is in `room`.
static tw_status make_plan(const tw_library* library, ThreadState* thread, const tw_options* options,
                           const Settings* settings, bool skips_empty, PlanningRoom* room, tw_plan** made) {
    const Problem* problem = &room->parsed.problem;
    const size_t array_bytes = (size_t)problem->array_count * sizeof(Array);
    tw_plan* plan = calloc(1, sizeof *plan + array_bytes);
    if (!plan) return no_memory();
    plan->library = library;
    plan->array_count = problem->array_count;
    memcpy(plan->arrays, problem->arrays, array_bytes);
    tw_status status = keep_texts(plan, problem);
    if (!status && !(skips_empty && is_empty(plan->arrays))) status = solve_plan(plan, thread, options, settings, room);
    if (status) destroy_plan(plan);
    else *made = plan;
    return status;
}

// The caller's rounding mode must not change a choice, and the cost model's divisions by zero must not trap.
static fenv_t use_standard_floats(void) {
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    return callers;
}

static tw_status create_plan(const tw_library* library, const char* line, const tw_options* options, tw_plan** plan) {
    ThreadState* thread = this_thread();
    PlanningRoom* room = thread ? malloc(sizeof *room) : NULL;
    if (!room) return no_memory();
    const fenv_t callers = use_standard_floats();
    const Settings settings = read_settings();
    tw_status status = read_line(line, &room->parsed.line, &room->parsed.problem);
    if (!status) status = make_plan(library, thread, options, &settings, false, room, plan);
    fesetenv(&callers);
    free(room);
    return status;
}

static tw_status check_addresses(const tw_plan* plan, const uintptr_t* addresses) {
    const Array* out = plan->arrays;
    for (int slot = 0; slot < plan->array_count; ++slot) {
        const Array* array = &plan->arrays[slot];
        if (is_empty(array)) continue;
        if (!addresses[slot]) return invalid("%.60s has a null address", array->name);
        if (addresses[slot] & (uintptr_t)(array->align - 1))
            return invalid("%.60s is not aligned to %d bytes, as the problem has it", array->name, array->align);
        const bool may_be_out = array->operand >= 0 && addresses[slot] == *addresses && has_same_elements(out, array);
        if (slot && !may_be_out && overlaps(out, *addresses, array, addresses[slot]))
            return invalid("out shares memory with %.60s; pass a copy of it, or another out", array->name);
        for (int other = 1; array->is_further_output && other < plan->array_count; ++other)
            if (other != slot && overlaps(array, addresses[slot], &plan->arrays[other], addresses[other]))
                return invalid("%s shares memory with %.60s", array->name, plan->arrays[other].name);
    }
    return TW_OK;
}

static tw_status check_workspace(const tw_plan* plan, const uintptr_t* addresses) {
    const int64_t bytes = solution_to_run(plan)->workspace_bytes;
    const int align = plan->library->targets[plan->hardware.target].kind == CPU ? FULL_ALIGNMENT : WORKSPACE_ALIGNMENT;
    if (!bytes) return TW_OK;
    if (!addresses[WORKSPACE]) return invalid("the plan needs a workspace of %zu bytes", plan_workspace_bytes(plan));
    if (addresses[WORKSPACE] % (uintptr_t)align) return invalid("the workspace is not aligned to %d bytes", align);
    const Array workspace = {.rank = 1, .dtype = DTYPE_I8, .shape = {bytes}, .strides = {1}, .high = bytes};
    for (int slot = 0; slot < plan->array_count; ++slot)
        if (overlaps(&workspace, addresses[WORKSPACE], &plan->arrays[slot], addresses[slot]))
            return invalid("the workspace shares memory with %.60s", plan->arrays[slot].name);
    return TW_OK;
}

static tw_status enqueue(const tw_plan* plan, const Device* device, const Launch* launch, void* function,
                         const uintptr_t* addresses, void* stream) {
    _Alignas(128) unsigned char arguments[MOST_ARGUMENT_BYTES];
    memcpy(arguments, launch->arguments, launch->recipe->argument_bytes);
    for (const Address* each = launch->addresses; each < launch->addresses + launch->address_count; ++each) {
        if (!addresses[each->slot]) continue;
        const uintptr_t address = addresses[each->slot] + (uintptr_t)each->byte_offset;
        if (each->map) TRY(device->backend->encode_map(each->map, (void*)address, arguments + each->offset));
        else memcpy(arguments + each->offset, &address, sizeof address);
    }
    return device->backend->launch(plan->library, launch, function, arguments, plan->threads, stream);
}

// All kernels are loaded before the first runs. Without a workspace among the addresses, one is allocated.
static tw_status run_on_device(const tw_plan* plan, Device* device, uintptr_t* addresses, void* stream) {
    const Solution* solution = solution_to_run(plan);
    void *functions[MOST_LAUNCHES], *own_workspace = NULL;
    for (int i = 0; i < solution->count; ++i) {
        Launch* launch = &solution->launches[i];
        if (device == plan->hardware.device && (functions[i] = __atomic_load_n(&launch->function, __ATOMIC_ACQUIRE)))
            continue;
        TRY(load_kernel(plan->library, device, &plan->library->targets[plan->hardware.target], launch, &functions[i]));
        __atomic_store_n(&launch->function, functions[i], __ATOMIC_RELEASE);
    }
    if (solution->workspace_bytes && !addresses[WORKSPACE]) {
        TRY(device->backend->allocate(device, (size_t)solution->workspace_bytes, stream, &own_workspace));
        addresses[WORKSPACE] = (uintptr_t)own_workspace;
    }
    if (!solution->workspace_bytes) addresses[WORKSPACE] = 0;
    tw_status status = TW_OK;
    for (int i = 0; !status && i < solution->count; ++i)
        status = enqueue(plan, device, &solution->launches[i], functions[i], addresses, stream);
    if (own_workspace) device->backend->release(device, own_workspace, stream);
    return status;
}

static tw_status run_plan(const tw_plan* plan, uintptr_t* addresses, const Settings* settings, void* stream) {
    if (*settings->log) log_call(settings->log, plan->line);
    if (is_empty(plan->arrays)) return TW_OK;
    Device* device = plan->hardware.device;
    if (!device) TRY(find_device(plan->library, plan->hardware.target, true, &device));
    const Backend* backend = device->backend;
    int previous = 0;
    TRY(check_process(backend));
    if (backend->enter) TRY(backend->enter(device, &previous));
    const tw_status status = run_on_device(plan, device, addresses, stream);
    if (backend->leave) backend->leave(device, previous);
    return status;
}

static tw_status launch_plan(const tw_plan* plan, const tw_buffer* buffers, size_t count, void* workspace,
                             void* stream) {
    uintptr_t addresses[WORKSPACE + 1] = {[WORKSPACE] = (uintptr_t)workspace};
    bool is_named[MOST_ARRAYS] = {false};
    for (size_t i = 0; i < count; ++i) {
        if (!buffers[i].name) return invalid("buffer %zu has a null name", i);
        int slot = 0;
        while (slot < plan->array_count && strcmp(plan->arrays[slot].name, buffers[i].name)) ++slot;
        if (slot == plan->array_count && !buffers[i].address) continue;
        if (slot == plan->array_count)
            return invalid("`%.*s` has no buffer '%.60s'", (int)strlen(plan->line) - 1, plan->line, buffers[i].name);
        if (is_named[slot]) return invalid("the buffer %.60s is given twice", buffers[i].name);
        is_named[slot] = true;
        addresses[slot] = (uintptr_t)buffers[i].address;
    }
    for (int slot = 0; slot < plan->array_count; ++slot)
        if (!is_named[slot]) return invalid("the buffer %.60s is missing", plan->arrays[slot].name);
    TRY(check_addresses(plan, addresses));
    if (!is_empty(plan->arrays)) TRY(check_workspace(plan, addresses));
    const Settings settings = read_settings();
    return run_plan(plan, addresses, &settings, stream);
}
