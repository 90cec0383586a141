// What the runtime needs of a kind of device, and what it keeps of each device.

enum { MOST_DEVICES = 64, WORKSPACE_ALIGNMENT = 256 };
#define KEPT_BYTES ((uint64_t)1 << 30)  // of freed workspaces, on each GPU

typedef struct Device {
    const struct Backend* backend;
    int ordinal, handle;
    char name[256];             // under which tuning records are kept
    char architectures[5][32];  // whose binaries it runs, its own first; the rest are ""
    int64_t units, shared_limit;
    void *context, *memory;  // made on first use
} Device;

// The devices of one kind. They are found once, and last as long as the process.
typedef struct {
    Device* devices;
    int count;
    unsigned forks;
    bool has_tried;
} Driver;

// `open` and `load` run under the lock. The last five run between `enter` and `leave`, which may be null.
typedef struct Backend {
    const char* name;
    Driver* driver;
    tw_status (*open)(const struct Backend*);
    int (*current_ordinal)(void);
    tw_status (*enter)(Device*, int* previous);
    void (*leave)(Device*, int previous);
    tw_status (*load)(const tw_library*, Device*, const Target*, const Launch*, void** function);
    tw_status (*encode_map)(const TensorMap*, void* address, unsigned char* encoded);
    tw_status (*launch)(const tw_library*, const Launch*, void* function, unsigned char* arguments, int threads,
                        void* stream);
    tw_status (*allocate)(Device*, size_t bytes, void* stream, void** address);
    void (*release)(Device*, void* address, void* stream);
} Backend;

typedef struct {
    const char* name;
    void* pointer;
} Symbol;  // where a function's address goes

static tw_status find_symbols(void* library, const char* title, const Symbol* symbols, int count) {
    for (const Symbol* each = symbols; each < symbols + count; ++each) {
        void* address = dlsym(library, each->name);
        if (!address) return fail(TW_DEVICE_ERROR, "%s lacks %s; install a later version", title, each->name);
        memcpy(each->pointer, &address, sizeof address);
    }
    return TW_OK;
}

// Describes the devices one by one, and keeps them only if all goes well.
static tw_status list_devices(const Backend* backend, int count, tw_status (*describe)(Device*)) {
    count = (int)smaller(count, MOST_DEVICES);
    Device* devices = calloc((size_t)count + 1, sizeof(Device));
    tw_status status = devices ? TW_OK : no_memory();
    for (int ordinal = 0; !status && ordinal < count; ++ordinal) {
        devices[ordinal] = (Device){.backend = backend, .ordinal = ordinal};
        status = describe(&devices[ordinal]);
    }
    if (status) free(devices);
    else *backend->driver = (Driver){devices, count, forks, true};
    return status;
}

static tw_status check_process(const Backend* backend) {
    if (!backend->enter || backend->driver->forks == forks) return TW_OK;
    return fail(TW_DEVICE_ERROR, "%s cannot be used in a process that was forked after GPU use", backend->name);
}

// Choosing asks only once for a driver that is missing. Launching `insists`, and so gets the reason.
static tw_status open_driver(const Backend* backend, bool insists) {
    Driver* driver = backend->driver;
    tw_status status = TW_OK;
    lock();
    if (!driver->devices) status = driver->has_tried && !insists ? TW_DEVICE_ERROR : backend->open(backend);
    driver->has_tried = true;
    unlock();
    return status ? status : check_process(backend);
}

// A kernel that has been loaded on a device.
typedef struct Loaded {
    struct Loaded* next;
    const Device* device;
    TextId binary, symbol;
    void* function;
} Loaded;

static tw_status load_kernel(const tw_library* library, Device* device, const Target* target, const Launch* launch,
                             void** function) {
    if (!library->texts[launch->binary].size) return fail(TW_UNSERVED, "the library was linked without its binaries");
    tw_status status = TW_OK;
    lock();
    Loaded* found = library->state->loaded;
    while (found && (found->device != device || found->binary != launch->binary || found->symbol != launch->symbol))
        found = found->next;
    if (!found) {
        found = malloc(sizeof *found);
        status = found ? device->backend->load(library, device, target, launch, function) : no_memory();
        if (status) free(found);
        else *found = (Loaded){library->state->loaded, device, launch->binary, launch->symbol, *function};
        if (!status) library->state->loaded = found;
    }
    if (!status) *function = found->function;
    unlock();
    return status;
}

static const void* binary_of(const tw_library* library, TextId path) {
    return library->binaries + library->texts[path].offset;
}

// A GPU's driver takes a pointer to each argument.
static void point_to_arguments(const tw_library* library, const Launch* launch, unsigned char* arguments,
                               void** pointers) {
    const uint32_t* ids = list_of(library, launch->recipe->arguments);
    for (uint32_t i = 0; i < launch->recipe->arguments.count; ++i)
        pointers[i] = arguments + library->arguments[ids[i]].offset;
}
