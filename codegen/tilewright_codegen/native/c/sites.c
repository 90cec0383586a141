// Works out which of a library's targets a request means, and on which device. It follows tilewright/select/sites.py.

static const Backend* const BACKENDS[] = {[CPU] = &CPU_BACKEND, [CUDA] = &CUDA_BACKEND, [HIP] = &HIP_BACKEND};

static const char* target_name(const tw_library* library, uint32_t target) {
    return text_of(library, library->targets[target].name);
}

static bool has_text(const tw_library* library, Span texts, const char* start, size_t length) {
    for (uint32_t i = 0; i < texts.count; ++i) {
        const char* text = text_of(library, list_of(library, texts)[i]);
        if (!strncmp(text, start, length) && !text[length]) return true;
    }
    return false;
}

// With a `base`, only the targets that name it count.
static bool is_heir(const tw_library* library, uint32_t target, const char* base) {
    return !base || has_text(library, library->targets[target].bases, base, strlen(base));
}

static bool runs_on(const tw_library* library, uint32_t target, const char* architecture) {
    return has_text(library, library->targets[target].runners, architecture, strlen(architecture));
}

// The target of the architecture's own name, or else the least general one that runs on it.
static uint32_t best_for_architecture(const tw_library* library, const char* architecture, const char* base) {
    uint32_t best = NONE;
    for (uint32_t target = 0; target < library->target_count; ++target) {
        if (!is_heir(library, target, base) || !runs_on(library, target, architecture)) continue;
        if (!strcmp(target_name(library, target), architecture)) return target;
        if (best == NONE || library->targets[target].runners.count < library->targets[best].runners.count)
            best = target;
    }
    return best;
}

static uint32_t best_for_device(const tw_library* library, const Device* device, const char* base) {
    uint32_t best = NONE;
    for (int i = 0; best == NONE && i < COUNT(device->architectures); ++i)
        best = best_for_architecture(library, device->architectures[i], base);
    return best;
}

static uint32_t best_for_cpu(const tw_library* library) {
    return open_driver(&CPU_BACKEND, true) ? NONE : best_for_device(library, cpu_driver.devices, NULL);
}

// The caller's current device if that runs the target, else the first that does.
static tw_status find_device(const tw_library* library, uint32_t target, bool insists, Device** found) {
    const Backend* backend = BACKENDS[library->targets[target].kind];
    *found = NULL;
    TRY(open_driver(backend, insists));
    const Driver* driver = backend->driver;
    for (int i = -1; driver->count && i < driver->count; ++i) {
        Device* device = &driver->devices[i < 0 ? backend->current_ordinal() : i];
        for (int j = 0; j < COUNT(device->architectures); ++j)
            if (runs_on(library, target, device->architectures[j])) *found = device;
        if (*found) return TW_OK;
    }
    return fail(TW_DEVICE_ERROR, "no device here runs %s; the first of %d is %s", target_name(library, target),
                driver->count, driver->count ? driver->devices->name : "none");
}

// The best target for the first device that runs any.
static uint32_t best_here(const tw_library* library, const char* base) {
    Device* device;
    for (uint32_t target = 0; target < library->target_count; ++target)
        if (is_heir(library, target, base) && !find_device(library, target, false, &device))
            return best_for_device(library, device, base);
    return NONE;
}

static uint32_t named_target(const tw_library* library, const char* name) {
    for (uint32_t target = 0; target < library->target_count; ++target)
        if (!strcmp(target_name(library, target), name)) return target;
    return NONE;
}

// A product's target, one that runs on a device of this name, or an heir that a device here runs.
static uint32_t by_other_name(const tw_library* library, const char* name) {
    for (uint32_t target = 0; target < library->target_count; ++target) {
        const Span aliases = library->targets[target].aliases;
        for (uint32_t i = 0; i < aliases.count; ++i)
            if (spells(name, text_of(library, list_of(library, aliases)[i]), " \t_-")) return target;
    }
    const uint32_t target = best_for_architecture(library, name, NULL);
    return target != NONE ? target : best_here(library, name);
}

static tw_status find_target(const tw_library* library, const char* wanted, uint32_t* target) {
    char name[128] = "native";
    if (wanted && *wanted) {
        size_t length = 0;
        for (; wanted[length] && wanted[length] != ':' && length < sizeof name - 1; ++length)
            name[length] = lower(wanted[length]);
        name[length] = 0;
    }
    if (!strcmp(name, "sm_90")) strcpy(name, "sm_90a");
    const bool is_native = !strcmp(name, "native"), is_cpu = !strcmp(name, "cpu");
    *target = is_native && library->target_count == 1 ? 0 : named_target(library, name);
    if (*target == NONE) *target = is_native || is_cpu ? best_for_cpu(library) : by_other_name(library, name);
    if (*target == NONE && is_native) *target = best_here(library, NULL);
    if (*target != NONE) return TW_OK;
    char list[1024];
    Writer writer = writer_on(list, sizeof list);
    for (uint32_t each = 0; each < library->target_count; ++each)
        write_format(&writer, each ? ", %s" : "%s", target_name(library, each));
    if (is_native) return fail(TW_UNSERVED, "no device here runs any of the library's targets, %s; name one", list);
    if (is_cpu) return fail(TW_UNSERVED, "this CPU runs none of the library's targets, %s", list);
    return fail(TW_UNSERVED, "the library has no target '%s'; it has %s", name, list);
}

// The target that an instance's name starts with or, if the library lacks that, one of its heirs.
static tw_status target_of_instance(const tw_library* library, const char* instance, uint32_t* target) {
    char owner[128];
    Writer writer = writer_on(owner, sizeof owner);
    write_bytes(&writer, instance, strcspn(instance, "."));
    if ((*target = named_target(library, owner)) == NONE) *target = best_here(library, owner);
    for (uint32_t each = 0; *target == NONE && each < library->target_count; ++each)
        if (is_heir(library, each, owner)) *target = each;
    return *target != NONE ? TW_OK : invalid("the library has no instance '%.200s'", instance);
}

// On a device of the target if there is one, else on the target's usual model.
static tw_status find_hardware(const tw_library* library, const tw_options* options, Hardware* hardware) {
    if (options->instance && !(options->target && *options->target))
        TRY(target_of_instance(library, options->instance, &hardware->target));
    else TRY(find_target(library, options->target, &hardware->target));
    const Target* target = &library->targets[hardware->target];
    find_device(library, hardware->target, false, &hardware->device);
    // The CPU's choice ignores the number of threads, since another instance might give other bits.
    hardware->units = hardware->device && target->kind != CPU ? hardware->device->units : target->units;
    hardware->shared_limit = hardware->device ? hardware->device->shared_limit : target->shared_limit;
    return TW_OK;
}
