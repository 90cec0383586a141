// The public functions. They are weak, so that any number of libraries link into one program.

static const Operation* find_operation(const char* name) {
    for (int i = 0; i < COUNT(OPERATIONS); ++i)
        if (spells(name, OPERATIONS[i].name, "")) return &OPERATIONS[i];
    return NULL;
}

static size_t instance_count(const tw_library* library) { return library->instance_count; }

static const char* instance_name(const tw_library* library, size_t index) {
    return index < library->instance_count ? text_of(library, library->instances[index].name) : NULL;
}

// Its name has a digest of this source, so libraries of one release that are linked statically share it.
__attribute__((weak, visibility("hidden"))) const Runtime THIS_RUNTIME = {
    instance_count, instance_name, create_plan,    plan_instance, plan_workspace_bytes, plan_json,
    launch_plan,    destroy_plan,  call_operation, import_weight, destroy_weight,
};

const char* tw_last_error(void) { return tw_v1_message(); }
size_t tw_instance_count(const tw_library* library) { return library ? library->runtime->instance_count(library) : 0; }

const char* tw_instance_name(const tw_library* library, size_t index) {
    return library ? library->runtime->instance_name(library, index) : NULL;
}

tw_status tw_plan_create_with(const tw_library* library, const char* problem_line, const char* target,
                              const char* instance, int deterministic, int batch_invariant, tw_plan** plan) {
    if (plan) *plan = NULL;
    if (!library || !problem_line || !plan)
        return invalid("a plan needs a library, a problem line and a place to go, not NULL");
    const tw_options options = {target, instance, NULL, deterministic, batch_invariant};
    return library->runtime->plan_create(library, problem_line, &options, plan);
}

tw_status tw_plan_create(const tw_library* library, const char* problem_line, const char* target, tw_plan** plan) {
    return tw_plan_create_with(library, problem_line, target, NULL, 1, 0, plan);
}

const char* tw_plan_instance(const tw_plan* plan) { return plan ? plan->library->runtime->plan_instance(plan) : NULL; }
size_t tw_plan_workspace_bytes(const tw_plan* plan) {
    return plan ? plan->library->runtime->plan_workspace_bytes(plan) : 0;
}

size_t tw_plan_json(const tw_plan* plan, char* text, size_t size) {
    return plan ? plan->library->runtime->plan_json(plan, text, text ? size : 0) : 0;
}

tw_status tw_plan_launch(const tw_plan* plan, const tw_buffer* buffers, size_t count, void* workspace, void* stream) {
    if (!plan || (count && !buffers)) return invalid("tw_plan_launch needs a plan and its buffers, not NULL");
    return plan->library->runtime->plan_launch(plan, buffers, count, workspace, stream);
}

void tw_plan_destroy(tw_plan* plan) {
    if (plan) plan->library->runtime->plan_destroy(plan);
}

tw_status tw_weight_import(const tw_library* library, const char* format, const tw_tensor* tensors, size_t count,
                           int64_t group, tw_weight** weight) {
    if (weight) *weight = NULL;
    if (!library || !format || !tensors || !weight)
        return invalid("a weight needs a library, a format, tensors and a place to go, not NULL");
    return library->runtime->weight_import(library, format, tensors, count, group, weight);
}

void tw_weight_destroy(tw_weight* weight) {
    if (weight) ((ImportedWeight*)weight)->library->runtime->weight_destroy(weight);
}
