// NVIDIA GPUs, through the driver API, in each device's primary context: the one that the CUDA runtime uses.

// These restate cuda.h, so that linking needs no toolkit.
enum {
    CU_OUT_OF_MEMORY = 2,
    CU_INVALID_IMAGE = 200,
    CU_NO_BINARY_FOR_GPU = 209,
    CU_INVALID_SOURCE = 300,
    CU_MULTIPROCESSORS = 16,
    CU_MAJOR = 75,
    CU_MINOR = 76,
    CU_MOST_SHARED_BYTES = 97,
    CU_STATIC_SHARED_BYTES = 1,
    CU_MOST_DYNAMIC_SHARED_BYTES = 8,
    CU_CLUSTER_DIMENSION = 4,
    CU_PROGRAMMATIC_SERIALIZATION = 6,
    CU_CAPTURE_RELAXED = 2,
    CU_PINNED = 1,
    CU_ON_DEVICE = 1,
    CU_RELEASE_THRESHOLD = 4,
    TENSOR_MAP_BYTES = 128,
};
typedef struct {
    int id;
    union {
        unsigned numbers[3];
        uint64_t whole[8];
    } value;
} CuLaunchAttribute;
typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    void* stream;
    CuLaunchAttribute* attributes;
    unsigned attribute_count;
} CuLaunchConfig;
typedef struct {
    int allocation_type, handle_types, location_type, location_id;
    uint64_t unused[9];
} CuPoolProperties;

static struct {
    int (*init)(unsigned);
    int (*version)(int*);
    int (*error_name)(int, const char**);
    int (*device_count)(int*);
    int (*device)(int*, int);
    int (*device_name)(char*, int, int);
    int (*device_attribute)(int*, int, int);
    int (*retain_context)(void**, int);
    int (*current_context)(void**);
    int (*current_device)(int*);
    int (*push_context)(void*);
    int (*pop_context)(void**);
    int (*exchange_capture_mode)(int*);
    int (*capture_info)(void*, int*, uint64_t*, void**, void* const**, size_t*);
    int (*load_module)(void**, const void*);
    int (*unload_module)(void*);
    int (*function)(void**, void*, const char*);
    int (*function_attribute)(int*, int, void*);
    int (*set_function_attribute)(void*, int, int);
    int (*launch)(const CuLaunchConfig*, void*, void**, void**);
    int (*encode_tiled)(void*, int, uint32_t, void*, const uint64_t*, const uint64_t*, const uint32_t*, const uint32_t*,
                        int, int, int, int);
    int (*encode_im2col)(void*, int, uint32_t, void*, const uint64_t*, const uint64_t*, const int*, const int*,
                         uint32_t, uint32_t, const uint32_t*, int, int, int, int);
    int (*create_pool)(void**, const CuPoolProperties*);
    int (*set_pool_attribute)(void*, int, void*);
    int (*allocate)(uint64_t*, size_t, void*, void*);
    int (*release)(uint64_t, void*);
} cu;

static Driver cuda_driver;

static tw_status cuda_status(int result, const char* doing, const char* what) {
    if (!result) return TW_OK;
    const char* name = NULL;
    cu.error_name(result, &name);
    return fail(result == CU_OUT_OF_MEMORY ? TW_OUT_OF_MEMORY : TW_DEVICE_ERROR, "%s %s failed with %s (%d)", doing,
                what, name ? name : "an unknown error", result);
}

static tw_status describe_cuda(Device* device) {
    int units, shared_limit, major, minor;
    int result = cu.device(&device->handle, device->ordinal);
    if (!result) result = cu.device_name(device->name, sizeof device->name - 1, device->handle);
    if (!result) result = cu.device_attribute(&units, CU_MULTIPROCESSORS, device->handle);
    if (!result) result = cu.device_attribute(&shared_limit, CU_MOST_SHARED_BYTES, device->handle);
    if (!result) result = cu.device_attribute(&major, CU_MAJOR, device->handle);
    if (!result) result = cu.device_attribute(&minor, CU_MINOR, device->handle);
    if (result) return cuda_status(result, "describing", "an NVIDIA GPU");
    device->units = units;
    device->shared_limit = shared_limit;
    snprintf(device->architectures[0], sizeof *device->architectures, "sm_%d%d%s", major, minor,
             major == 9 && !minor ? "a" : "");
    if (major == 8 && minor) strcpy(device->architectures[1], "sm_80");
    return TW_OK;
}

static tw_status open_cuda(const Backend* backend) {
    static const Symbol SYMBOLS[] = {
        {"cuInit", &cu.init},
        {"cuDriverGetVersion", &cu.version},
        {"cuGetErrorName", &cu.error_name},
        {"cuDeviceGetCount", &cu.device_count},
        {"cuDeviceGet", &cu.device},
        {"cuDeviceGetName", &cu.device_name},
        {"cuDeviceGetAttribute", &cu.device_attribute},
        {"cuDevicePrimaryCtxRetain", &cu.retain_context},
        {"cuCtxGetCurrent", &cu.current_context},
        {"cuCtxGetDevice", &cu.current_device},
        {"cuCtxPushCurrent_v2", &cu.push_context},
        {"cuCtxPopCurrent_v2", &cu.pop_context},
        {"cuThreadExchangeStreamCaptureMode", &cu.exchange_capture_mode},
        {"cuStreamGetCaptureInfo_v2", &cu.capture_info},
        {"cuModuleLoadData", &cu.load_module},
        {"cuModuleUnload", &cu.unload_module},
        {"cuModuleGetFunction", &cu.function},
        {"cuFuncGetAttribute", &cu.function_attribute},
        {"cuFuncSetAttribute", &cu.set_function_attribute},
        {"cuLaunchKernelEx", &cu.launch},
        {"cuTensorMapEncodeTiled", &cu.encode_tiled},
        {"cuTensorMapEncodeIm2col", &cu.encode_im2col},
        {"cuMemPoolCreate", &cu.create_pool},
        {"cuMemPoolSetAttribute", &cu.set_pool_attribute},
        {"cuMemAllocFromPoolAsync", &cu.allocate},
        {"cuMemFreeAsync", &cu.release},
    };
    void* library = dlopen("libcuda.so.1", RTLD_NOW);  // the process's own, if it has one
    if (!library)
        return fail(TW_DEVICE_ERROR, "no NVIDIA driver was found (%s); install driver 525 or later", dlerror());
    TRY(find_symbols(library, "the NVIDIA driver", SYMBOLS, COUNT(SYMBOLS)));
    int count;
    TRY(cuda_status(cu.init(0), "starting", "the NVIDIA driver"));
    TRY(cuda_status(cu.device_count(&count), "counting", "the NVIDIA GPUs"));
    return list_devices(backend, count, describe_cuda);
}

static int current_cuda_ordinal(void) {
    void* context = NULL;
    int handle;
    if (cuda_driver.count < 2 || cu.current_context(&context) || !context || cu.current_device(&handle)) return 0;
    for (int ordinal = 0; ordinal < cuda_driver.count; ++ordinal)
        if (cuda_driver.devices[ordinal].handle == handle) return ordinal;
    return 0;
}

// Lets this thread load and allocate while any stream is captured. Gives the mode to go back to.
static int relax_cuda_capture(void) {
    int mode = CU_CAPTURE_RELAXED;
    cu.exchange_capture_mode(&mode);
    return mode;
}

static tw_status enter_cuda(Device* device, int* was_pushed) {
    void *context = __atomic_load_n(&device->context, __ATOMIC_ACQUIRE), *current = NULL;
    if (!context) {  // threads that meet here get the same context
        TRY(cuda_status(cu.retain_context(&context, device->handle), "opening", device->name));
        __atomic_store_n(&device->context, context, __ATOMIC_RELEASE);
    }
    TRY(cuda_status(cu.current_context(&current), "asking for", "the current context"));
    *was_pushed = current != context;
    return *was_pushed ? cuda_status(cu.push_context(context), "switching to", device->name) : TW_OK;
}

static void leave_cuda(Device* device, int was_pushed) {
    (void)device;
    void* context;
    if (was_pushed) cu.pop_context(&context);
}

static tw_status load_on_cuda(const tw_library* library, Device* device, const Target* target, const Launch* launch,
                              void** function) {
    (void)target;
    const char* symbol = text_of(library, launch->symbol);
    void* module = NULL;
    int mode = relax_cuda_capture(), static_bytes, version = 0;
    int result = cu.load_module(&module, binary_of(library, launch->binary));
    const bool is_loaded = !result;
    if (!result) result = cu.function(function, module, symbol);
    if (!result) result = cu.function_attribute(&static_bytes, CU_STATIC_SHARED_BYTES, *function);
    if (!result)
        result = cu.set_function_attribute(*function, CU_MOST_DYNAMIC_SHARED_BYTES,
                                           (int)device->shared_limit - static_bytes);
    if (result && is_loaded) cu.unload_module(module);
    cu.exchange_capture_mode(&mode);
    const tw_status status = cuda_status(result, "loading", symbol);
    const bool is_refused = result == CU_INVALID_IMAGE || result == CU_NO_BINARY_FOR_GPU || result == CU_INVALID_SOURCE;
    if (!is_refused || cu.version(&version) || version >= 13000) return status;
    return fail(status,
                "%s. A driver for CUDA 12 cannot load what CUDA 13 compiled: build the library with the extra "
                "`cuda12`, or install driver 580 or later",
                tw_v1_message());
}

static tw_status encode_cuda_map(const TensorMap* map, void* address, unsigned char* encoded) {
    _Alignas(TENSOR_MAP_BYTES) unsigned char aligned[TENSOR_MAP_BYTES] = {0};
    uint64_t dims[5], strides[5];
    uint32_t box[5], steps[5];
    int lower[5], upper[5];
    for (int axis = 0; axis < 5; ++axis) {
        dims[axis] = (uint64_t)map->dims[axis];
        strides[axis] = (uint64_t)map->strides[axis];
        box[axis] = (uint32_t)map->box[axis];
        steps[axis] = (uint32_t)map->element_strides[axis];
        lower[axis] = (int)map->lower_corner[axis];
        upper[axis] = (int)map->upper_corner[axis];
    }
    const int type = (int)map->data_type, interleave = (int)map->interleave, swizzle = (int)map->swizzle;
    const int promotion = (int)map->l2_promotion, fill = (int)map->oob_fill;
    const uint32_t rank = (uint32_t)map->rank, channels = (uint32_t)map->channels_per_pixel,
                   pixels = (uint32_t)map->pixels_per_column;
    const int result = map->is_im2col ? cu.encode_im2col(aligned, type, rank, address, dims, strides, lower, upper,
                                                         channels, pixels, steps, interleave, swizzle, promotion, fill)
                                      : cu.encode_tiled(aligned, type, rank, address, dims, strides, box, steps,
                                                        interleave, swizzle, promotion, fill);
    memcpy(encoded, aligned, sizeof aligned);
    return cuda_status(result, "encoding", "a tensor map");
}

// Whether the stream is being captured. If its next node will follow just one, `last` gets that.
static bool is_captured_on_cuda(void* stream, void** last) {
    int status = 0;
    void* const* nodes;
    size_t count = 0;
    if (!stream || cu.capture_info(stream, &status, NULL, NULL, &nodes, &count)) return false;
    *last = status && count == 1 ? *nodes : NULL;
    return status;
}

static tw_status launch_on_cuda(const tw_library* library, const Launch* launch, void* function,
                                unsigned char* arguments, int threads, void* stream) {
    (void)threads;
    CuLaunchAttribute attributes[2];
    memset(attributes, 0, sizeof attributes);
    CuLaunchConfig config = {
        .shared_bytes = (unsigned)launch->shared_bytes, .stream = stream, .attributes = attributes};
    for (int axis = 0; axis < 3; ++axis) {
        config.grid[axis] = (unsigned)launch->grid[axis];
        config.block[axis] = (unsigned)launch->block[axis];
    }
    if (product_of(launch->cluster, 3) != 1) {
        CuLaunchAttribute* cluster = &attributes[config.attribute_count++];
        cluster->id = CU_CLUSTER_DIMENSION;
        for (int axis = 0; axis < 3; ++axis) cluster->value.numbers[axis] = (unsigned)launch->cluster[axis];
    }
    // In a graph, dependent launch gains only after a kernel that lets it start early.
    static _Thread_local void* own_node;
    void* last = NULL;
    const bool is_captured = launch->is_dependent && is_captured_on_cuda(stream, &last);
    if (is_captured ? last && last == own_node : launch->is_dependent) {
        CuLaunchAttribute* dependent = &attributes[config.attribute_count++];
        dependent->id = CU_PROGRAMMATIC_SERIALIZATION;
        dependent->value.numbers[0] = 1;
    }
    void* pointers[MOST_ARGUMENTS];
    point_to_arguments(library, launch, arguments, pointers);
    const int result = cu.launch(&config, function, pointers, NULL);
    if (is_captured && !result) is_captured_on_cuda(stream, &own_node);
    return cuda_status(result, "the launch of", text_of(library, launch->symbol));
}

static int find_cuda_pool(Device* device, void** pool) {
    int result = 0;
    lock();
    if (!device->memory) {
        const CuPoolProperties properties = {
            .allocation_type = CU_PINNED, .location_type = CU_ON_DEVICE, .location_id = device->ordinal};
        uint64_t kept_bytes = KEPT_BYTES;
        if (!(result = cu.create_pool(pool, &properties))) {
            device->memory = *pool;
            result = cu.set_pool_attribute(*pool, CU_RELEASE_THRESHOLD, &kept_bytes);
        }
    }
    *pool = device->memory;
    unlock();
    return result;
}

static tw_status allocate_on_cuda(Device* device, size_t bytes, void* stream, void** address) {
    void* pool;
    uint64_t memory = 0;
    int mode = relax_cuda_capture(), result = find_cuda_pool(device, &pool);
    if (!result) result = cu.allocate(&memory, bytes, pool, stream);
    cu.exchange_capture_mode(&mode);
    *address = (void*)(uintptr_t)memory;
    return cuda_status(result, "allocating a workspace on", device->name);
}

static void release_on_cuda(Device* device, void* address, void* stream) {
    (void)device;
    int mode = relax_cuda_capture();
    cu.release((uintptr_t)address, stream);
    cu.exchange_capture_mode(&mode);
}

static const Backend CUDA_BACKEND = {
    .name = "CUDA",
    .driver = &cuda_driver,
    .open = open_cuda,
    .current_ordinal = current_cuda_ordinal,
    .enter = enter_cuda,
    .leave = leave_cuda,
    .load = load_on_cuda,
    .encode_map = encode_cuda_map,
    .launch = launch_on_cuda,
    .allocate = allocate_on_cuda,
    .release = release_on_cuda,
};
