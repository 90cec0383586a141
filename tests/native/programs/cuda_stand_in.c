/* A stand-in for libcuda.so.1, compiled against the driver's own header. It has one H100, runs nothing, and prints each
   launch as JSON: its shape, and the first 8 bytes at each parameter. A tensor map holds a number, which it also
   prints. */
#define _GNU_SOURCE
#include <assert.h>
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int pushed, relaxed, allocated, launch_result;
int is_python; /* it relaxes capture where it pushes the context */
static const CUcontext PRIMARY = (CUcontext)0x1230;
static const CUmemoryPool POOL = (CUmemoryPool)0x4560;
static int maps;

/* cuda-bindings finds every function through this. */
CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult* result) {
    char later[128];
    void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    snprintf(later, sizeof later, "%s_v2", name);
    if (!(*function = dlsym(self, later))) *function = dlsym(self, name);
    return 0;
}

CUresult cuGetErrorString(CUresult result, const char** text) { return *text = "the stand-in was told to fail", 0; }
CUresult cuInit(unsigned flags) { return flags; }
CUresult cuDriverGetVersion(int* version) { return *version = CUDA_VERSION, 0; }
CUresult cuGetErrorName(CUresult result, const char** name) { return *name = "CUDA_ERROR_STAND_IN", 0; }
CUresult cuDeviceGetCount(int* count) { return *count = 1, 0; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return *device = ordinal, 0; }
CUresult cuDeviceGetName(char* name, int size, CUdevice device) { return snprintf(name, size, "Stand-in"), 0; }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return *value = 132, 0;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return *value = 232448, 0;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = 9, 0;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = 0, 0;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) { return *context = PRIMARY, 0; }
CUresult cuCtxGetCurrent(CUcontext* context) { return *context = pushed ? PRIMARY : NULL, 0; }
CUresult cuCtxGetDevice(CUdevice* device) { return assert(pushed), *device = 0; }
CUresult cuCtxPushCurrent(CUcontext context) { return assert(context == PRIMARY), ++pushed, 0; }
CUresult cuCtxPopCurrent(CUcontext* context) { return assert(pushed), --pushed, 0; }

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
    const int was = relaxed;
    relaxed = *mode == CU_STREAM_CAPTURE_MODE_RELAXED;
    return *mode = was ? CU_STREAM_CAPTURE_MODE_RELAXED : CU_STREAM_CAPTURE_MODE_GLOBAL, 0;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    assert(pushed && relaxed && !memcmp(image, "\177ELF", 4));
    return *module = (CUmodule)image, 0;
}

CUresult cuModuleUnload(CUmodule module) { return 0; }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    return *function = (CUfunction)strdup(name), 0;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
    return assert(attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES), *value = 48, 0;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    return assert(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value == 232400), 0;
}

#define LIST(key, values, count)                                                                        \
    {                                                                                                   \
        printf(", \"%s\": [", key);                                                                     \
        for (int i = 0; i < (int)(count); ++i) printf("%s%lld", i ? ", " : "", (long long)(values)[i]); \
        printf("]");                                                                                    \
    }
#define START_MAP(mode)                                                                                           \
    assert(pushed && (size_t)map % 64 == 0);                                                                      \
    *(int*)map = ++maps;                                                                                          \
    printf(                                                                                                       \
        "{\"map\": %d, \"mode\": \"%s\", \"address\": %zu, \"data_type\": %d, \"rank\": %u, \"interleave\": %d, " \
        "\"swizzle\": %d, "                                                                                       \
        "\"l2_promotion\": %d, \"oob_fill\": %d",                                                                 \
        maps, mode, (size_t)address, type, rank, interleave, swizzle, promotion, fill);                           \
    LIST("dims", dims, rank) LIST("strides", strides, rank - 1) LIST("element_strides", steps, rank)

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                const cuuint64_t* dims, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    START_MAP("tiled") LIST("box", box, rank) return puts("}"), 0;
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                 const cuuint64_t* dims, const cuuint64_t* strides, const int* lower, const int* upper,
                                 cuuint32_t channels, cuuint32_t pixels, const cuuint32_t* steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    START_MAP("im2col")
    LIST("lower_corner", lower, rank - 2) LIST("upper_corner", upper, rank - 2) return printf(
        ", \"channels_per_pixel\": %u, \"pixels_per_column\": %u}\n", channels, pixels),
        0;
}

/* While a test sets `capturing`, each launch becomes the next node. It counts a foreign kernel's node itself. */
int capturing;
size_t last_node;

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) { return *status = capturing, 0; }

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                                   const CUgraphNode** nodes, size_t* count) {
    if (capturing) *nodes = (CUgraphNode*)&last_node, *count = last_node > 0;
    return *status = capturing, 0;
}

/* The test lists how many parameters each launch has, as a driver knows from the binary. */
int parameter_counts[16], launches;

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra) {
    assert(pushed && (is_python || !relaxed) && !extra);
    unsigned cluster[] = {1, 1, 1}, is_dependent = 0;
    for (const CUlaunchAttribute* each = config->attrs; each < config->attrs + config->numAttrs; ++each) {
        if (each->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) memcpy(cluster, &each->value.clusterDim, sizeof cluster);
        else if (each->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
            is_dependent = each->value.programmaticStreamSerializationAllowed;
        else abort();
    }
    printf("{\"symbol\": \"%s\", \"shared_bytes\": %u, \"stream\": %zu, \"dependent\": %u", (char*)function,
           config->sharedMemBytes, (size_t)config->hStream, is_dependent);
    LIST("grid", ((unsigned[]){config->gridDimX, config->gridDimY, config->gridDimZ}), 3)
    LIST("block", ((unsigned[]){config->blockDimX, config->blockDimY, config->blockDimZ}), 3)
    LIST("cluster", cluster, 3)
    for (int at = 0; at < parameter_counts[launches % 16]; ++at) {
        char key[16];
        sprintf(key, "%d", at);
        LIST(key, (unsigned char*)parameters[at], 8)
    }
    ++launches, last_node += capturing;
    return puts("}"), fflush(stdout), launch_result;
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
    const CUmemPoolProps wanted = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                   .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    return assert(relaxed && !memcmp(properties, &wanted, sizeof wanted)), *pool = POOL, 0;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
    return assert(attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD && *(cuuint64_t*)value == 1 << 30), 0;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t size, CUmemoryPool pool, CUstream stream) {
    return assert(pushed && size && pool == POOL && stream), ++allocated, *address = 0x7000000000, 0;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    return assert(pushed && address == 0x7000000000 && stream), --allocated, 0;
}
