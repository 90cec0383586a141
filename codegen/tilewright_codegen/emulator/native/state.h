// The machine's state: one launch, one block of it, and the lane that runs now.
namespace emulator {

constexpr int max_threads = 1024;
constexpr int max_shared_bytes = 256 * 1024;
constexpr int max_copies_in_flight = 1024;
constexpr int least_stack_bytes = 64 * 1024 + 320;  // no power of two, so that the lanes' stacks spread over the cache

// The order is that of MESSAGES in faults.py.
enum Problem {
    no_problem, read_out_of_bounds, write_out_of_bounds, misaligned, unwritten_read, read_after_write,
    write_after_read, write_after_write, copy_in_flight, partial_wave, unequal_copies, bad_index, bad_division,
    too_many_copies,
};

struct Fault {
    long problem, thread, block[3];
    Address address, detail, code_offset;
};

struct Span {
    Address begin, end;
    bool holds(Address address, Address bytes) const {
        return address >= begin && address <= end && bytes <= end - address;
    }
};

enum Event { global_read, global_write, shared_read, shared_write, matrix_step };

struct TraceRecord {
    Address event, thread, address, bytes, code_offset;
};

struct Launch {
    const Image* image;
    const Byte* arguments;
    Index grid, block;
    Word wave_size, shared_bytes;
    const Span* buffers;
    Address buffer_count;
    TraceRecord* trace;  // with one, only the first block runs
    Address trace_capacity, trace_length;
    Fault fault;
};

enum State {
    ready, finished, at_block_barrier, at_wave_barrier, at_exchange, at_multiply, at_load_matrices, at_load_transposed,
};

struct Lane {
    void* stack_pointer;
    State state;
    Word thread, wave;
    Address stack_begin;
    void* caller;  // where in the kernel it waits
    const MatrixInstruction* instruction;
    const void *a, *b;
    void* result;
    Word value;
    int source_lane;
};

static Launch* launch;
static Address stack_bytes;  // of each lane. The fewer the threads, the more sums and code each can have
static Index block_index;
static Lane lanes[max_threads];
static Lane* lane;
static void* scheduler_stack_pointer;
static void* abort_stack_pointer;

// Saves the callee-saved registers and the stack pointer, and resumes another stack.
extern "C" __attribute__((visibility("hidden"))) void switch_stacks(void** save, void* resume);
#if defined(__x86_64__)
constexpr int saved_words = 8, return_word = 6;
asm(R"(.text
switch_stacks:
    push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx
    ret)");
#else
constexpr int saved_words = 20, return_word = 11;
asm(R"(.text
.p2align 2
switch_stacks:
    sub sp, sp, 160
    stp x19, x20, [sp]; stp x21, x22, [sp, 16]; stp x23, x24, [sp, 32]; stp x25, x26, [sp, 48]
    stp x27, x28, [sp, 64]; stp x29, x30, [sp, 80]
    stp d8, d9, [sp, 96]; stp d10, d11, [sp, 112]; stp d12, d13, [sp, 128]; stp d14, d15, [sp, 144]
    mov x2, sp
    str x2, [x0]
    mov sp, x1
    ldp x19, x20, [sp]; ldp x21, x22, [sp, 16]; ldp x23, x24, [sp, 32]; ldp x25, x26, [sp, 48]
    ldp x27, x28, [sp, 64]; ldp x29, x30, [sp, 80]
    ldp d8, d9, [sp, 96]; ldp d10, d11, [sp, 112]; ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]
    add sp, sp, 160
    ret)");
#endif

// A stack below `end` that switch_stacks resumes at the start of `function`.
static void* new_stack(Byte* end, void (*function)()) {
    void** saved = reinterpret_cast<void**>(end) - saved_words;
    saved[return_word] = reinterpret_cast<void*>(function);
    return saved;
}

static Address code_offset(void* caller) { return static_cast<const Byte*>(caller) - launch->image->begin; }

// Ends the launch, from any stack.
[[noreturn]] static void leave() {
    void* unused;
    switch_stacks(&unused, abort_stack_pointer);
    __builtin_unreachable();
}

[[noreturn]] static void fail(Problem problem, Address address, Address detail, void* caller) {
    launch->fault = {problem, lane->thread, {block_index.x, block_index.y, block_index.z},
                     address, detail, code_offset(caller)};
    leave();
}

static void record(Event event, Address address, Address bytes, void* caller) {
    if (launch->trace_length < launch->trace_capacity)
        launch->trace[launch->trace_length++] = {Address(event), lane->thread, address, bytes, code_offset(caller)};
}

}  // namespace emulator

#define CALLER __builtin_return_address(0)
