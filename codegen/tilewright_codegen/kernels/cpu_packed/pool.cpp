// The thread pool that runs every CPU kernel of a process. Linux on x86-64 or AArch64.
//
// The caller runs blocks itself and offers the rest to workers, so a worker that wakes late
// delays nothing. Workers serve one launch at a time; a second caller works alone until they
// are free. Beside PyTorch, its OpenMP team stands in for the workers.
// The C library is declared here because no headers are at hand when this compiles.

typedef __INT32_TYPE__ int32_t;
typedef __INT64_TYPE__ int64_t;
typedef __SIZE_TYPE__ size_t;

extern "C" {
int pthread_create(unsigned long*, const void*, void* (*)(void*), void*);
int pthread_once(int*, void (*)());
int pthread_key_create(unsigned*, void (*)(void*));
void* pthread_getspecific(unsigned);
int pthread_setspecific(unsigned, const void*);
int sched_getaffinity(int, size_t, void*);
int pthread_setaffinity_np(unsigned long, size_t, const void*);
int sched_getcpu();
int sched_yield();
int clock_gettime(int, void*);
int posix_memalign(void**, size_t, size_t);
void free(void*);
int madvise(void*, size_t, int);
long syscall(long, ...);
// glibc's shared library exports only the first of these, and musl only the second.
__attribute__((weak)) int __register_atfork(void (*)(), void (*)(), void (*)(), void*);
__attribute__((weak)) int pthread_atfork(void (*)(), void (*)(), void (*)());
}

namespace {

constexpr int kNoMemory = 12, kClockMonotonic = 1, kAdviseHugePages = 14;
constexpr int kFutexWait = 128, kFutexWake = 129, kPauseSoft = 1;
constexpr int kMaxWorkers = 1023;
constexpr size_t kHugePage = 2 << 20;
// Long enough to bridge the gap between two calls from Python, short enough to leave cores idle.
constexpr int64_t kSpinNanoseconds = 200000;

#if defined(__x86_64__)
constexpr long kFutexCall = 202;
constexpr unsigned long kStandardFloatMode = 0x1f80;
void relax() { __asm__ volatile("pause"); }
unsigned long float_mode() { return __builtin_ia32_stmxcsr(); }
void set_float_mode(unsigned long mode) { __builtin_ia32_ldmxcsr(mode); }
#else
constexpr long kFutexCall = 98;
constexpr unsigned long kStandardFloatMode = 0;
void relax() { __asm__ volatile("isb"); }
unsigned long float_mode() {
    unsigned long mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
void set_float_mode(unsigned long mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#endif

int load(const int& word) { return __atomic_load_n(&word, __ATOMIC_SEQ_CST); }
int exchange(int& word, int value) { return __atomic_exchange_n(&word, value, __ATOMIC_SEQ_CST); }
bool replace(int& word, int expected, int value) {
    return __atomic_compare_exchange_n(&word, &expected, value, false, __ATOMIC_SEQ_CST,
                                       __ATOMIC_SEQ_CST);
}

int64_t now_nanoseconds() {
    int64_t time[2];
    clock_gettime(kClockMonotonic, time);
    return time[0] * 1000000000 + time[1];
}

// Where one thread waits for a condition: spinning at first, then asleep.
struct Doorbell {
    int sleeping;

    template <typename Condition>
    void wait_until(Condition ready) {
        for (int64_t deadline = 0;;) {
            for (int spin = 0; spin < 256; ++spin) {
                if (ready()) return;
                relax();
            }
            if (deadline == 0) {
                deadline = now_nanoseconds() + kSpinNanoseconds;
            } else if (now_nanoseconds() < deadline) {
                sched_yield();  // the thread we wait for may need this core
            } else {
                exchange(sleeping, 1);
                if (!ready()) syscall(kFutexCall, &sleeping, kFutexWait, 1, nullptr);
                exchange(sleeping, 0);
                deadline = 0;
            }
        }
    }

    void ring() {
        if (load(sleeping) && exchange(sleeping, 0)) syscall(kFutexCall, &sleeping, kFutexWake, 1);
    }
};

struct CpuSet {
    unsigned long words[64];

    // Says whether it changed. ThreadSanitizer would see memcmp and memcpy, but not the pool's lock.
    bool become(const CpuSet& other) {
        bool has_changed = false;
        for (size_t i = 0; i < sizeof words / sizeof *words; ++i)
            if (words[i] != other.words[i]) words[i] = other.words[i], has_changed = true;
        return has_changed;
    }
    int count() const {
        int total = 0;
        for (const unsigned long word : words) total += word ? __builtin_popcountl(word) : 0;
        return total;
    }
    void remove(unsigned cpu) {
        if (cpu / 64 < sizeof words / sizeof *words) words[cpu / 64] &= ~(1ul << cpu % 64);
    }
};

typedef void (*Kernel)(const void* arguments, int64_t block, void* scratch);

struct Launch {
    Kernel kernel;
    const void* arguments;
    int64_t blocks, scratch_bytes, next_block;

    // Returns false once no block is left.
    bool run_one_block(void* scratch) {
        const int64_t block = __atomic_fetch_add(&next_block, 1, __ATOMIC_RELAXED);
        if (block >= blocks) return false;
        kernel(arguments, block, scratch);
        return true;
    }
};

enum { kIdle, kOffered, kWorking };

struct alignas(128) Worker {
    int state;
    Doorbell doorbell;
    Launch* launch;
    int crew;  // how many workers this launch was offered to
    unsigned long thread;
};

struct Pool {
    int taken;    // a caller holds the workers
    int started;  // workers that exist
    int placed;   // how many of them have `cpus` as their affinity
    CpuSet cpus;
    alignas(128) Doorbell caller;
    Worker workers[kMaxWorkers];
} pool;

unsigned scratch_key;
int setup_once, setup_error;

// This thread's scratch memory, grown on demand and freed when the thread ends.
void* thread_scratch(int64_t bytes) {
    constexpr size_t header = 64;  // holds the capacity
    void* memory = pthread_getspecific(scratch_key);
    size_t size = bytes + header;
    if (!memory || *static_cast<size_t*>(memory) < size) {
        free(memory);
        // On huge pages a packed block maps evenly onto the L2 cache and needs few TLB entries.
        const size_t alignment = size > kHugePage / 8 ? kHugePage : header;
        size = (size + alignment - 1) / alignment * alignment;
        if (posix_memalign(&memory, alignment, size) != 0) memory = nullptr;
        pthread_setspecific(scratch_key, memory);
        if (!memory) return nullptr;
        if (alignment == kHugePage) madvise(memory, size, kAdviseHugePages);
        *static_cast<size_t*>(memory) = size;
    }
    return static_cast<char*>(memory) + header;
}

// Workers wake each other in a tree, so that the caller makes two system calls at most.
void wake_children(int parent, int crew) {
    for (int child = 2 * parent + 2; child < 2 * parent + 4 && child < crew; ++child)
        pool.workers[child].doorbell.ring();
}

void* serve(void* argument) {
    Worker& self = *static_cast<Worker*>(argument);
    set_float_mode(kStandardFloatMode);
    for (;;) {
        self.doorbell.wait_until([&] { return load(self.state) == kOffered; });
        if (!replace(self.state, kOffered, kWorking)) continue;
        wake_children(&self - pool.workers, self.crew);
        // A worker without memory leaves the blocks to the others.
        if (void* scratch = thread_scratch(self.launch->scratch_bytes))
            while (self.launch->run_one_block(scratch)) {}
        exchange(self.state, kIdle);
        pool.caller.ring();
    }
}

// Gives the crew the caller's CPUs, less the one it is on if that leaves enough. Linux often
// wakes a thread on its waker's core, where the two would take turns for milliseconds.
void place(int crew) {
    CpuSet cpus = {};
    if (sched_getaffinity(0, sizeof cpus, &cpus) != 0) return;
    if (cpus.count() > crew) cpus.remove(sched_getcpu());
    if (pool.cpus.become(cpus)) pool.placed = 0;
    for (; pool.placed < crew; ++pool.placed)
        pthread_setaffinity_np(pool.workers[pool.placed].thread, sizeof cpus, &cpus);
}

// Offers a launch to up to `wanted` workers, and returns how many there were.
int offer(Launch& launch, int wanted) {
    for (; pool.started < wanted; ++pool.started) {
        Worker& worker = pool.workers[pool.started];
        if (pthread_create(&worker.thread, nullptr, serve, &worker) != 0) break;
    }
    const int crew = wanted < pool.started ? wanted : pool.started;
    place(crew);
    for (int i = crew - 1; i >= 0; --i) {  // children first: a parent rings only once
        pool.workers[i].launch = &launch;
        pool.workers[i].crew = crew;
        exchange(pool.workers[i].state, kOffered);
    }
    wake_children(-1, crew);
    return crew;
}

// Withdraws the offers that nobody took, and waits for the workers that did.
void dismiss(int crew) {
    for (int i = 0; i < crew; ++i) {
        Worker& worker = pool.workers[i];
        if (!replace(worker.state, kOffered, kIdle))
            pool.caller.wait_until([&] { return load(worker.state) == kIdle; });
    }
}

// An OpenMP team spins for milliseconds after each region, on the cores that workers would need.
struct OpenMp {
    void (*parallel)(void (*)(void*), void*, unsigned threads, unsigned flags);
    int (*get_max_threads)(), (*get_level)(), (*get_thread_num)(), (*pause_resource_all)(int kind);
};
const OpenMp* lender;

const OpenMp* openmp() { return __atomic_load_n(&lender, __ATOMIC_ACQUIRE); }

// The whole team starts, since libgomp ends the threads that a smaller one leaves out.
void run_on_team(Launch& launch, int wanted) {
    struct Region { Launch& launch; int wanted; } region = {launch, wanted};
    const auto serve = [](void* argument) {
        const Region& region = *static_cast<Region*>(argument);
        if (openmp()->get_thread_num() > region.wanted) return;
        const unsigned long own_mode = float_mode();
        set_float_mode(kStandardFloatMode);
        if (void* scratch = thread_scratch(region.launch.scratch_bytes))
            while (region.launch.run_one_block(scratch)) {}
        set_float_mode(own_mode);
    };
    openmp()->parallel(serve, &region, 0, 0);
}

void run_shared(Launch& launch, void* scratch, int wanted) {
    while (!replace(pool.taken, 0, 1))
        if (!launch.run_one_block(scratch)) return;
    if (openmp() && !openmp()->get_level() && wanted < openmp()->get_max_threads()) {
        run_on_team(launch, wanted);
    } else {
        const int crew = offer(launch, wanted);
        while (launch.run_one_block(scratch)) {}
        dismiss(crew);
    }
    exchange(pool.taken, 0);
}

// In a forked child, libgomp would wait for ever for the threads of its parent's team.
void end_team() {
    if (openmp()) openmp()->pause_resource_all(kPauseSoft);
}

// Only the forking thread lives on in a child process.
void forget_workers() {
    for (int i = 0; i <= pool.started && i < kMaxWorkers; ++i) pool.workers[i] = {};
    pool.taken = pool.started = pool.placed = pool.caller.sleeping = 0;
}

void set_up() {
    setup_error = pthread_key_create(&scratch_key, free);
    if (setup_error) return;
    setup_error = __register_atfork ? __register_atfork(end_team, nullptr, forget_workers, nullptr)
                                    : pthread_atfork(end_team, nullptr, forget_workers);
}

}  // namespace

// Runs kernel(arguments, block, scratch) for every block, on up to `threads` threads, each with
// `scratch_bytes` of its own aligned to 64. Returns 0, or an errno with no block run.
extern "C" __attribute__((visibility("default"))) int tw_pool_v1_launch(
    Kernel kernel, const void* arguments, int64_t blocks, int64_t scratch_bytes, int32_t threads) {
    pthread_once(&setup_once, set_up);
    if (setup_error) return setup_error;
    void* scratch = thread_scratch(scratch_bytes);
    if (!scratch) return kNoMemory;

    // Flush-to-zero or another rounding mode in the caller must not change the result's bits.
    const unsigned long callers_mode = float_mode();
    set_float_mode(kStandardFloatMode);
    const int64_t helpers = (blocks < threads ? blocks : threads) - 1;
    if (helpers > 0) {
        Launch launch = {kernel, arguments, blocks, scratch_bytes, 0};
        run_shared(launch, scratch, helpers < kMaxWorkers ? helpers : kMaxWorkers);
    } else {
        for (int64_t block = 0; block < blocks; ++block) kernel(arguments, block, scratch);
    }
    set_float_mode(callers_mode);
    return 0;
}

// From now on, launches run on the caller's team of this OpenMP runtime where that is large enough.
extern "C" __attribute__((visibility("default"))) void tw_pool_v1_borrow(const OpenMp* functions) {
    static OpenMp kept;
    static int is_kept;
    pthread_once(&setup_once, set_up);
    if (!replace(is_kept, 0, 1)) return;
    kept = *functions;
    __atomic_store_n(&lender, &kept, __ATOMIC_RELEASE);
}
