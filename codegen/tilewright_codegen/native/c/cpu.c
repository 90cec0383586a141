// The CPU as a device: kernels are shared objects, and their grids run on one thread pool for the process.

static int (*run_on_pool)(void* kernel, const void* arguments, int64_t blocks, int64_t scratch_bytes, int32_t threads);

static bool has_all(uint64_t bits, uint64_t wanted) { return (bits & wanted) == wanted; }

#ifdef __x86_64__
#define MACHINE "x86_64"

// Linux must let a process use AMX. The permission covers all of its threads.
static bool request_tiles(void) { return !syscall(SYS_arch_prctl, 0x1023L /* ARCH_REQ_XCOMP_PERM */, 18L /* tile data */); }

static void list_cpu_targets(Device* device) {
    const uint32_t fma_avx_f16c_xsave = 1u << 12 | 1u << 28 | 1u << 29 | 1u << 27, avx2 = 1u << 5;
    const uint32_t avx512_f_dq_cd_bw_vl = 1u << 16 | 1u << 17 | 1u << 28 | 1u << 30 | 1u << 31;
    const uint32_t vnni = 1u << 11, bf16 = 1u << 5, amx_bf16_tile_int8 = 1u << 22 | 1u << 24 | 1u << 25;
    uint32_t a, b, c, d, later = 0, unused, saved_registers, count = 0;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has_all(c, fma_avx_f16c_xsave) || !__get_cpuid_count(7, 0, &a, &b, &c, &d))
        return;
    if (a >= 1) __get_cpuid_count(7, 1, &later, &unused, &unused, &unused);
    __asm__("xgetbv" : "=a"(saved_registers), "=d"(unused) : "c"(0));
    const bool has_avx512 = has_all(b, avx512_f_dq_cd_bw_vl) && has_all(saved_registers, 0xe6);
    const bool has_vnni = has_avx512 && has_all(c, vnni), has_bf16 = has_vnni && has_all(later, bf16);
    if (has_bf16 && has_all(d, amx_bf16_tile_int8) && request_tiles()) strcpy(device->architectures[count++], "cpu-amx");
    if (has_bf16) strcpy(device->architectures[count++], "cpu-avx512-bf16");
    if (has_vnni) strcpy(device->architectures[count++], "cpu-avx512-vnni");
    if (has_avx512) strcpy(device->architectures[count++], "cpu-avx512");
    if (has_all(b, avx2) && has_all(saved_registers, 6)) strcpy(device->architectures[count], "cpu-avx2");
}
#else
#define MACHINE "aarch64"

static void list_cpu_targets(Device* device) {
    const uint64_t dot_products = 1u << 20, i8mm_bf16 = 1u << 13 | 1u << 14;
    const bool has_dots = has_all(getauxval(AT_HWCAP), dot_products) && has_all(getauxval(AT_HWCAP2), i8mm_bf16);
    if (has_dots) strcpy(device->architectures[0], "cpu-neon-dot");
    strcpy(device->architectures[has_dots], "cpu-neon");
}
#endif

static tw_status describe_cpu(Device* device) {
    char text[4096];
    read_start("/proc/cpuinfo", text, sizeof text);
    char* line = strstr(text, "\nmodel name");
    if (!line) line = strstr(text, "\nCPU part");
    const char* model = "CPU";
    if (line) {
        cut_at(++line, '\n');
        for (char* end = line + strlen(line); is_space(end[-1]);) *--end = 0;
        model = past_spaces(cut_at(line, ':'));
    }
    snprintf(device->name, sizeof device->name, MACHINE " %.200s", model);
    device->shared_limit = (int64_t)1 << 40;
    list_cpu_targets(device);
    read_cpu_quota();
    return TW_OK;
}

static tw_status open_cpu(const Backend* backend) { return list_devices(backend, 1, describe_cpu); }
static int only_ordinal(void) { return 0; }

static tw_status load_shared_object(const tw_library* library, TextId binary, int mode, void** object) {
    const size_t size = library->texts[binary].size;
    const int file = (int)syscall(SYS_memfd_create, "tilewright", 1u /* MFD_CLOEXEC */);
    if (file < 0 || write(file, binary_of(library, binary), size) != (ssize_t)size) {
        const int error = errno;
        if (file >= 0) close(file);
        return fail(TW_DEVICE_ERROR, "a CPU kernel could not be copied to a memory file (errno %d)", error);
    }
    // The loader hands back whatever it once loaded under a path, and descriptors are reused. So spell each path anew,
    // from the address of the binary's entry and a count.
    static uint32_t loads;
    char path[256];
    Writer writer = writer_on(path, sizeof path);
    write_text(&writer, "/proc/self/./fd/");
    for (int bit = 0; bit < 64; ++bit) write_text(&writer, (uintptr_t)&library->texts[binary] >> bit & 1 ? "./" : "/");
    for (int bit = 0; bit < 32; ++bit) write_text(&writer, loads >> bit & 1 ? "./" : "/");
    ++loads;
    write_integer(&writer, file);
    *object = dlopen(path, RTLD_NOW | mode);
    close(file);
    if (*object) return TW_OK;
    const char *reason = dlerror(), *last = strrchr(reason, ':');
    return fail(TW_DEVICE_ERROR, "a CPU kernel could not be loaded from /proc/self/fd%s", last ? last : "");
}

static tw_status load_on_cpu(const tw_library* library, Device* device, const Target* target, const Launch* launch,
                             void** function) {
    (void)device;
    void* object;
    if (!run_on_pool) {  // its symbol is global, so that all libraries, and Python's runtime, find the same pool
        const Symbol entry = {"tw_pool_v1_launch", &run_on_pool};
        if (!dlsym(RTLD_DEFAULT, entry.name)) TRY(load_shared_object(library, target->pool, RTLD_GLOBAL, &object));
        TRY(find_symbols(RTLD_DEFAULT, "the thread pool", &entry, 1));
    }
    TRY(load_shared_object(library, launch->binary, RTLD_LOCAL, &object));
    return find_symbols(object, "a CPU binary", &(Symbol){text_of(library, launch->symbol), function}, 1);
}

static tw_status launch_on_cpu(const tw_library* library, const Launch* launch, void* function,
                               unsigned char* arguments, int threads, void* stream) {
    (void)stream;
    const int error = run_on_pool(function, arguments, launch->grid[0], launch->shared_bytes, threads);
    if (!error) return TW_OK;
    if (error == ENOMEM) return no_memory();
    return fail(TW_DEVICE_ERROR, "%s could not run (errno %d)", text_of(library, launch->symbol), error);
}

static tw_status allocate_on_cpu(Device* device, size_t bytes, void* stream, void** address) {
    (void)device, (void)stream;
    return posix_memalign(address, WORKSPACE_ALIGNMENT, bytes) ? no_memory() : TW_OK;
}

static void release_on_cpu(Device* device, void* address, void* stream) {
    (void)device, (void)stream;
    free(address);
}

static Driver cpu_driver;
static const Backend CPU_BACKEND = {
    .name = "the CPU",
    .driver = &cpu_driver,
    .open = open_cpu,
    .current_ordinal = only_ordinal,
    .load = load_on_cpu,
    .launch = launch_on_cpu,
    .allocate = allocate_on_cpu,
    .release = release_on_cpu,
};
