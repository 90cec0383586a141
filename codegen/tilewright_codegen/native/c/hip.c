// AMD GPUs, through the HIP runtime that the process has, or else the system's.

// These restate hip_runtime_api.h of ROCm 6 and later, so that linking needs no ROCm.
enum { HIP_OUT_OF_MEMORY = 2, HIP_CAPTURE_RELAXED = 2, HIP_WITHOUT_TIMING = 2 };
typedef struct {
    char name[256], unused_1[40];
    size_t shared_bytes;
    char unused_2[84];
    int units;
    char unused_3[768], architecture[256], unused_4[1024];
} HipProperties;

static struct {
    int (*last_error)(void);
    int (*device_count)(int*);
    int (*current_device)(int*);
    int (*set_device)(int);
    int (*properties)(HipProperties*, int);
    int (*exchange_capture_mode)(int*);
    int (*load_module)(void**, const void*);
    int (*unload_module)(void*);
    int (*function)(void**, void*, const char*);
    int (*launch)(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**, void**);
    int (*is_capturing)(void*, int*);
    int (*allocate)(void**, size_t);
    int (*release)(void*);
    int (*allocate_on_stream)(void**, size_t, void*);
    int (*release_on_stream)(void*, void*);
    int (*create_event)(void**, unsigned);
    int (*record_event)(void*, void*);
    int (*wait_for_event)(void*, void*, unsigned);
    int (*destroy_event)(void*);
} hip;

static Driver hip_driver;

static tw_status hip_status(int result, const char* doing, const char* what) {
    if (!result) return TW_OK;
    hip.last_error();  // or the next library to ask would take the error for its own
    return fail(result == HIP_OUT_OF_MEMORY ? TW_OUT_OF_MEMORY : TW_DEVICE_ERROR, "%s %s failed with HIP's error %d",
                doing, what, result);
}

static tw_status describe_hip(Device* device) {
    HipProperties properties = {.units = 0};
    TRY(hip_status(hip.properties(&properties, device->ordinal), "describing", "an AMD GPU"));
    cut_at(properties.architecture, ':');  // binaries run with any of the features
    snprintf(device->architectures[0], sizeof *device->architectures, "%.31s", properties.architecture);
    snprintf(device->name, sizeof device->name, "%.255s", *properties.name ? properties.name : properties.architecture);
    device->units = properties.units;
    device->shared_limit = (int64_t)properties.shared_bytes;
    return TW_OK;
}

enum { PATH_BYTES = 4096 };

static int note_hip_runtime(struct dl_phdr_info* object, size_t size, void* path) {
    (void)size;
    const char* slash = strrchr(object->dlpi_name, '/');
    if (strncmp(slash ? slash + 1 : object->dlpi_name, "libamdhip64", strlen("libamdhip64"))) return 0;
    snprintf(path, PATH_BYTES, "%s", object->dlpi_name);
    return 1;
}

// A second runtime would not know the first one's memory and streams.
static void* find_hip_runtime(void) {
    static const char* const NAMES[] = {"libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6"};
    char path[PATH_BYTES];
    if (dl_iterate_phdr(note_hip_runtime, path)) return dlopen(path, RTLD_NOW);
    const char* rocm = getenv("ROCM_PATH");
    void* library = NULL;
    for (int i = 0; !library && i < COUNT(NAMES); ++i) library = dlopen(NAMES[i], RTLD_NOW);
    for (int i = 0; !library && i < COUNT(NAMES); ++i) {
        snprintf(path, sizeof path, "%s/lib/%s", rocm && *rocm ? rocm : "/opt/rocm", NAMES[i]);
        library = dlopen(path, RTLD_NOW);
    }
    return library;
}

static tw_status open_hip(const Backend* backend) {
    static const Symbol SYMBOLS[] = {
        {"hipGetLastError", &hip.last_error},
        {"hipGetDeviceCount", &hip.device_count},
        {"hipGetDevice", &hip.current_device},
        {"hipSetDevice", &hip.set_device},
        {"hipGetDevicePropertiesR0600", &hip.properties},
        {"hipThreadExchangeStreamCaptureMode", &hip.exchange_capture_mode},
        {"hipModuleLoadData", &hip.load_module},
        {"hipModuleUnload", &hip.unload_module},
        {"hipModuleGetFunction", &hip.function},
        {"hipModuleLaunchKernel", &hip.launch},
        {"hipStreamIsCapturing", &hip.is_capturing},
        {"hipMalloc", &hip.allocate},
        {"hipFree", &hip.release},
        {"hipMallocAsync", &hip.allocate_on_stream},
        {"hipFreeAsync", &hip.release_on_stream},
        {"hipEventCreateWithFlags", &hip.create_event},
        {"hipEventRecord", &hip.record_event},
        {"hipStreamWaitEvent", &hip.wait_for_event},
        {"hipEventDestroy", &hip.destroy_event},
    };
    void* library = find_hip_runtime();
    if (!library)
        return fail(TW_DEVICE_ERROR,
                    "no HIP runtime was found; install ROCm 6.0 or later, and put its lib folder on LD_LIBRARY_PATH");
    TRY(find_symbols(library, "the HIP runtime", SYMBOLS, COUNT(SYMBOLS)));
    int count;
    TRY(hip_status(hip.device_count(&count), "looking for", "AMD GPUs"));
    return list_devices(backend, count, describe_hip);
}

static int current_hip_ordinal(void) {
    int ordinal;
    return hip_driver.count < 2 || hip.current_device(&ordinal) || ordinal >= hip_driver.count ? 0 : ordinal;
}

static tw_status enter_hip(Device* device, int* previous) {
    TRY(hip_status(hip.current_device(previous), "asking for", "the current device"));
    return *previous == device->ordinal ? TW_OK
                                        : hip_status(hip.set_device(device->ordinal), "switching to", device->name);
}

static void leave_hip(Device* device, int previous) {
    if (previous != device->ordinal) hip.set_device(previous);
}

// Lets this thread load and allocate while any stream is captured. Gives the mode to go back to.
static int relax_hip_capture(void) {
    int mode = HIP_CAPTURE_RELAXED;
    hip.exchange_capture_mode(&mode);
    return mode;
}

static tw_status load_on_hip(const tw_library* library, Device* device, const Target* target, const Launch* launch,
                             void** function) {
    (void)device, (void)target;
    const char* symbol = text_of(library, launch->symbol);
    void* module;
    int mode = relax_hip_capture(), result = hip.load_module(&module, binary_of(library, launch->binary));
    if (!result && (result = hip.function(function, module, symbol))) hip.unload_module(module);
    hip.exchange_capture_mode(&mode);
    return hip_status(result, "loading", symbol);
}

static tw_status launch_on_hip(const tw_library* library, const Launch* launch, void* function,
                               unsigned char* arguments, int threads, void* stream) {
    (void)threads;
    void* pointers[MOST_ARGUMENTS];
    point_to_arguments(library, launch, arguments, pointers);
    const int64_t *grid = launch->grid, *block = launch->block;
    const int result =
        hip.launch(function, (unsigned)grid[0], (unsigned)grid[1], (unsigned)grid[2], (unsigned)block[0],
                   (unsigned)block[1], (unsigned)block[2], (unsigned)launch->shared_bytes, stream, pointers, NULL);
    return hip_status(result, "the launch of", text_of(library, launch->symbol));
}

// In ROCm 7.2, HIP's stream-ordered allocator can zero buffers that are in use (ROCm/rocm-systems#10943). So it serves
// only a graph that is being captured. Other blocks are kept for their stream's next call, the newest first.
enum { KEPT_BLOCKS = 64 };
typedef struct Block {
    struct Block* next;
    void *address, *stream, *last_use;
    size_t bytes;
    bool is_idle;
} Block;

static void trim_hip_blocks(Device* device, uint64_t kept_bytes) {
    uint64_t bytes = 0;
    int count = 0;
    Block* first = device->memory;
    for (Block **link = &first, *block; (block = *link);) {
        if (block->is_idle && (++count > KEPT_BLOCKS || (bytes += block->bytes) > kept_bytes)) {
            *link = block->next;
            hip.release(block->address);
            hip.destroy_event(block->last_use);
            free(block);
        } else {
            link = &block->next;
        }
    }
    device->memory = first;
}

static int take_hip_block(Device* device, size_t bytes, void* stream, void** address) {
    Block* block = device->memory;
    while (block && !(block->is_idle && block->stream == stream && bytes <= block->bytes && block->bytes <= 2 * bytes))
        block = block->next;
    int result;
    if (block) {
        // A handle may name another stream by now, or one for each thread.
        if ((result = hip.wait_for_event(stream, block->last_use, 0))) return result;
    } else {
        if (!(block = malloc(sizeof *block))) return HIP_OUT_OF_MEMORY;
        *block = (Block){.stream = stream, .bytes = bytes};
        if ((result = hip.allocate(&block->address, bytes)) == HIP_OUT_OF_MEMORY) {
            hip.last_error();
            trim_hip_blocks(device, 0);
            result = hip.allocate(&block->address, bytes);
        }
        if (!result && (result = hip.create_event(&block->last_use, HIP_WITHOUT_TIMING))) hip.release(block->address);
        if (result) {
            free(block);
            return result;
        }
        block->next = device->memory;
        device->memory = block;
    }
    block->is_idle = false;
    *address = block->address;
    return 0;
}

static tw_status allocate_on_hip(Device* device, size_t bytes, void* stream, void** address) {
    int is_capturing, mode = relax_hip_capture(), result = hip.is_capturing(stream, &is_capturing);
    if (!result && is_capturing) {
        result = hip.allocate_on_stream(address, bytes, stream);
    } else if (!result) {
        lock();
        result = take_hip_block(device, bytes, stream, address);
        unlock();
    }
    hip.exchange_capture_mode(&mode);
    return hip_status(result, "allocating a workspace on", device->name);
}

static void release_on_hip(Device* device, void* address, void* stream) {
    int mode = relax_hip_capture();
    lock();
    Block* block = device->memory;
    while (block && block->address != address) block = block->next;
    if (block) {
        block->is_idle = true;
        trim_hip_blocks(device, hip.record_event(block->last_use, stream) ? 0 : KEPT_BYTES);
    }
    unlock();
    if (!block) hip.release_on_stream(address, stream);
    hip.exchange_capture_mode(&mode);
}

static const Backend HIP_BACKEND = {
    .name = "HIP",
    .driver = &hip_driver,
    .open = open_hip,
    .current_ordinal = current_hip_ordinal,
    .enter = enter_hip,
    .leave = leave_hip,
    .load = load_on_hip,
    .launch = launch_on_hip,
    .allocate = allocate_on_hip,
    .release = release_on_hip,
};
