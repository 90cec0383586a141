// Runs a grid, block by block. Each lane is a fiber that runs until it needs its wave or its block.
namespace emulator {

alignas(64) static Byte lane_stacks[max_threads * least_stack_bytes], scheduler_stack[least_stack_bytes];
static Lane* wave_end;
static int matrix_count;
static bool matrices_transposed;

// Passes to the first ready lane of this wave from `next` on; after the last, to the scheduler.
static void pass_to(Lane* next, void** save) {
    while (next < wave_end && next->state != ready) ++next;
    if (next < wave_end) lane = next;
    switch_stacks(save, next < wave_end ? next->stack_pointer : scheduler_stack_pointer);
}

static void wait(State state, void* caller) {
    lane->state = state;
    lane->caller = caller;
    pass_to(lane + 1, &lane->stack_pointer);
}

static void lane_main() {
    launch->image->entry(launch->arguments);
    wait(finished, nullptr);
}

static void require_whole_wave(Lane* wave, Lane* first) {
    lane = first;
    for (Lane* other = wave; other < wave + launch->wave_size; ++other)
        if (other >= wave_end || other->state != first->state || other->instruction != first->instruction)
            fail(partial_wave, 0, other - lanes, first->caller);
}

// Lanes that take no part give zero, as they do to ds_bpermute. A negative source is the first that does.
static void exchange(Lane* wave, Lane* first) {
    for (Lane* receiver = wave; receiver < wave_end; ++receiver) {
        if (receiver->state != at_exchange) continue;
        const Lane* source = receiver->source_lane < 0 ? first : wave + receiver->source_lane % launch->wave_size;
        *static_cast<Word*>(receiver->result) = source < wave_end && source->state == at_exchange ? source->value : 0;
    }
}

// Carries out what the wave's lanes wait for. False when all have finished or wait for the block.
static bool serve_wave(Lane* wave) {
    Lane* first = wave;
    while (first < wave_end && (first->state == finished || first->state == at_block_barrier)) ++first;
    if (first == wave_end) return false;
    const State state = first->state;
    if (state == at_multiply || state == at_load_matrices || state == at_load_transposed) require_whole_wave(wave, first);
    if (state == at_multiply) multiply(wave);
    if (state == at_load_matrices) load_matrices(wave, matrix_count, matrices_transposed);
    if (state == at_load_transposed) load_transposed(wave);
    if (state == at_exchange) exchange(wave, first);
    if (state == at_wave_barrier) last_wave_barrier[wave->wave] = now += tick;
    for (Lane* other = first; other < wave_end; ++other)
        if (other->state == state) other->state = ready;
    return true;
}

static void run_block(Word threads) {
    begin_block_memory(threads);
    stack_bytes = max_threads / threads * least_stack_bytes;
    for (Word thread = 0; thread < threads; ++thread) {
        Byte* stack = lane_stacks + thread * stack_bytes;
        lanes[thread] = {new_stack(stack + stack_bytes, lane_main), ready, thread, thread / launch->wave_size,
                         Address(stack)};
    }
    for (bool running = true; running;) {
        for (Lane* wave = lanes; wave < lanes + threads; wave += launch->wave_size) {
            wave_end = wave + launch->wave_size < lanes + threads ? wave + launch->wave_size : lanes + threads;
            Lane* first = wave;
            while (first < wave_end && first->state != ready) ++first;
            if (first == wave_end) continue;
            do pass_to(wave, &scheduler_stack_pointer);
            while (serve_wave(wave));
        }
        // Threads that have finished count as arrived, as on the hardware.
        last_block_barrier = now += tick;
        running = false;
        for (Lane* other = lanes; other < lanes + threads; ++other)
            if (other->state == at_block_barrier) other->state = ready, running = true;
    }
}

static void run_grid() {
    const Index grid = launch->trace ? Index{1, 1, 1} : launch->grid, block = launch->block;
    for (Word z = 0; z < grid.z; ++z)
        for (Word y = 0; y < grid.y; ++y)
            for (Word x = 0; x < grid.x; ++x) {
                block_index = {x, y, z};
                run_block(block.x * block.y * block.z);
            }
    leave();
}

extern "C" {

void tw_emulator_run(Launch* requested) {
    launch = requested;
    begin_launch_memory();
    switch_stacks(&abort_stack_pointer, new_stack(scheduler_stack + least_stack_bytes, run_grid));
}

Index tw_emulator_thread_index() {
    const Index size = launch->block;
    return {lane->thread % size.x, lane->thread / size.x % size.y, lane->thread / (size.x * size.y)};
}
Index tw_emulator_block_index() { return block_index; }
Index tw_emulator_block_size() { return launch->block; }
Index tw_emulator_grid_size() { return launch->grid; }

void tw_emulator_block_barrier() { wait(at_block_barrier, CALLER); }
void tw_emulator_wave_barrier() { wait(at_wave_barrier, CALLER); }

Word tw_emulator_exchange(Word value, int source_lane) {
    Word received;
    lane->value = value, lane->source_lane = source_lane, lane->result = &received;
    wait(at_exchange, CALLER);
    return received;
}

void tw_emulator_multiply(const MatrixInstruction* instruction, const void* a, const void* b, void* d) {
    lane->instruction = instruction, lane->a = a, lane->b = b, lane->result = d;
    record(matrix_step, 0, 0, CALLER);
    wait(at_multiply, CALLER);
}

void tw_emulator_load_matrices(Word* fragments, int count, bool transposed, Word row_address) {
    lane->value = row_address, lane->result = fragments;
    matrix_count = count, matrices_transposed = transposed;
    wait(at_load_matrices, CALLER);
}

void tw_emulator_load_transposed(void* column, Word address) {
    lane->value = address, lane->result = column;
    wait(at_load_transposed, CALLER);
}

}  // extern "C"
}  // namespace emulator
