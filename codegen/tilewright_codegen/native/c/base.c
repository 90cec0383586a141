// Failures, the one lock, and each thread's own memory.

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define TRY(call)                         \
    do {                                  \
        const tw_status status_ = (call); \
        if (status_) return status_;      \
    } while (0)
#define PRINTS(format_at) __attribute__((format(printf, format_at, format_at + 1)))
#define invalid(...) fail(TW_INVALID_ARGUMENT, __VA_ARGS__)

enum { MESSAGE_BYTES = 2048 };

// All libraries of a program share it, whichever of them tw_last_error comes from.
TW_API char* tw_v1_message(void) {
    static __thread char message[MESSAGE_BYTES];
    return message;
}

PRINTS(2) static tw_status fail(tw_status status, const char* format, ...) {
    char message[MESSAGE_BYTES];  // an argument may be the last message
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    strcpy(tw_v1_message(), message);
    return status;
}

static tw_status no_memory(void) { return fail(TW_OUT_OF_MEMORY, "out of memory on the host"); }

typedef struct {
    struct Remembered* nodes;
    size_t node_capacity;
    uint64_t evaluation;  // counts them, so that `nodes` needs no clearing
    double* vector;
    size_t vector_capacity;
    struct CallCache* calls;
} ThreadState;

static pthread_mutex_t the_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t start_once = PTHREAD_ONCE_INIT;
static pthread_key_t thread_key;
static locale_t c_locale;
static bool has_started;
static unsigned forks;  // that led to this process

static void lock(void) { pthread_mutex_lock(&the_lock); }
static void unlock(void) { pthread_mutex_unlock(&the_lock); }

static void start_child(void) {
    ++forks;
    unlock();
}

static void free_call_cache(struct CallCache* cache);

static void end_thread(void* memory) {
    ThreadState* thread = memory;
    free_call_cache(thread->calls);
    free(thread->nodes);
    free(thread->vector);
    free(thread);
}

#ifdef __GLIBC__  // its shared library lacks pthread_atfork
int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void*);
#define pthread_atfork(before, in_parent, in_child) __register_atfork(before, in_parent, in_child, NULL)
#endif

static void start(void) {
    c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    has_started =
        c_locale && !pthread_key_create(&thread_key, end_thread) && !pthread_atfork(lock, unlock, start_child);
}

// Every entry to the runtime begins here. Gives NULL when there is no memory.
static ThreadState* this_thread(void) {
    pthread_once(&start_once, start);
    if (!has_started) return NULL;
    ThreadState* thread = pthread_getspecific(thread_key);
    if (!thread && (thread = calloc(1, sizeof *thread)) && pthread_setspecific(thread_key, thread)) {
        free(thread);
        return NULL;
    }
    return thread;
}

static const char* text_of(const tw_library* library, TextId id) { return library->texts[id].text; }
static const uint32_t* list_of(const tw_library* library, Span span) { return library->lists + span.first; }

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

static int64_t gcd(int64_t a, int64_t b) {
    while (b) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return llabs(a);
}

static uint64_t hash_words(const uint64_t* words, size_t count) {
    uint64_t hash = 0;
    for (size_t i = 0; i < count; ++i) hash = (hash << 7 | hash >> 57) + words[i] * 0x9e3779b97f4a7c15u;
    hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93u;
    return hash ^ hash >> 32;
}

static uint64_t hash_bytes(const void* bytes, size_t count) {
    uint64_t hash = 0;
    for (size_t i = 0; i < count; ++i) hash = (hash ^ ((const unsigned char*)bytes)[i]) * 0x100000001b3u;
    return hash;
}
