// Checks every access of a kernel. checks.py inserts the calls.
//
// Each byte of shared memory remembers who last wrote it and who has read it since, and when. Two accesses with no
// barrier between them are a race in whatever order the lanes happened to run.
extern "C" {
alignas(1024) emulator::Byte tw_emulator_dynamic_shared[emulator::max_shared_bytes];
}

namespace emulator {

// A time above 11 bits that say who: a thread, several lanes of one wave, or several waves.
using Stamp = Word;
constexpr Stamp tick = 2048, lanes_of_wave = max_threads, several_waves = tick - 1;
constexpr Stamp never = 0, in_flight = ~0u;

static Stamp now, last_block_barrier, last_wave_barrier[max_threads / 32];
static Stamp writers[max_shared_bytes], readers[max_shared_bytes];
static Stamp updaters[max_shared_bytes];  // by atomics, which race with all but each other
static bool has_updaters;
static Span static_shared, dynamic_shared, constants, arguments, last_buffer;

struct Copy {
    const Byte* source;
    Word destination, group;
    int bytes, source_bytes;
};

static struct CopyQueue {
    Word head, tail, committed_groups;
} copy_queues[max_threads];
static Copy copies[max_copies_in_flight][max_threads];

static Address static_bytes() { return (static_shared.end - static_shared.begin + 1023) / 1024 * 1024; }

static Byte* shared_pointer(Word offset) {
    const Address dynamic_begin = dynamic_shared.begin - static_bytes();
    return reinterpret_cast<Byte*>((offset < static_bytes() ? static_shared.begin : dynamic_begin) + offset);
}

static void begin_launch_memory() {
    const Image& image = *launch->image;
    constants = {Address(image.begin), Address(image.constants_end)};
    static_shared = {Address(image.shared_begin), Address(image.shared_end)};
    dynamic_shared = {Address(tw_emulator_dynamic_shared), Address(tw_emulator_dynamic_shared) + launch->shared_bytes};
    arguments = {Address(launch->arguments), Address(launch->arguments) + image.argument_bytes};
    last_buffer = {};
}

static void begin_block_memory(int threads) {
    __builtin_memset(writers, never, (static_bytes() + launch->shared_bytes) * sizeof(Stamp));
    __builtin_memset(readers, never, (static_bytes() + launch->shared_bytes) * sizeof(Stamp));
    __builtin_memset(last_wave_barrier, never, sizeof last_wave_barrier);
    __builtin_memset(copy_queues, 0, threads * sizeof(CopyQueue));
    if (has_updaters) __builtin_memset(updaters, never, sizeof updaters);
    has_updaters = false;
    now = last_block_barrier = tick;
}

static bool is_of_my_wave(Stamp stamp) {
    const Word who = stamp % tick;
    return (who < lanes_of_wave ? who / launch->wave_size : who - lanes_of_wave) == lane->wave;
}

static bool happened_before(Stamp stamp) {
    if (stamp < last_block_barrier || stamp % tick == lane->thread) return true;
    return is_of_my_wave(stamp) && stamp < last_wave_barrier[lane->wave];
}

static Stamp add_me_to(Stamp earlier_readers) {
    if (happened_before(earlier_readers)) return now + lane->thread;
    return now + (is_of_my_wave(earlier_readers) ? lanes_of_wave + lane->wave : several_waves);
}

static void follow_updates(Word offset, Word bytes, Problem race, void* caller) {
    for (Word at = offset; has_updaters && at < offset + bytes; ++at)
        if (!happened_before(updaters[at])) fail(race, at, updaters[at] % tick, caller);
}

static void update_shared(Word offset, Word bytes, void* caller) {
    has_updaters = true;
    for (Word at = offset; at < offset + bytes; ++at) {
        if (writers[at] == never) fail(unwritten_read, at, 0, caller);
        if (writers[at] == in_flight) fail(copy_in_flight, at, 0, caller);
        if (!happened_before(writers[at])) fail(write_after_write, at, writers[at] % tick, caller);
        if (!happened_before(readers[at])) fail(write_after_read, at, 0, caller);
        updaters[at] = add_me_to(updaters[at]);
    }
}

// Neighbouring bytes nearly always have one history, so both checks judge a run of equal stamps once.
static void read_shared(Word offset, Word bytes, void* caller) {
    follow_updates(offset, bytes, read_after_write, caller);
    for (Word at = offset, end = offset + bytes; at < end;) {
        const Stamp writer = writers[at], reader = readers[at], joined = add_me_to(reader);
        if (writer == never) fail(unwritten_read, at, 0, caller);
        if (writer == in_flight) fail(copy_in_flight, at, 0, caller);
        if (!happened_before(writer)) fail(read_after_write, at, writer % tick, caller);
        do readers[at++] = joined;
        while (at < end && writers[at] == writer && readers[at] == reader);
    }
}

static void write_shared(Word offset, Word bytes, Stamp stamp, void* caller) {
    follow_updates(offset, bytes, write_after_write, caller);
    for (Word at = offset, end = offset + bytes; at < end;) {
        const Stamp writer = writers[at], reader = readers[at];
        if (writer == in_flight) fail(copy_in_flight, at, 0, caller);
        if (!happened_before(writer)) fail(write_after_write, at, writer % tick, caller);
        if (!happened_before(reader)) fail(write_after_read, at, 0, caller);
        do writers[at++] = stamp;
        while (at < end && writers[at] == writer && readers[at] == reader);
    }
}

static bool is_shared(Address address, Address bytes) {
    return static_shared.holds(address, bytes) || dynamic_shared.holds(address, bytes);
}

static bool is_in_a_buffer(Address address, Address bytes) {
    for (Address i = 0; !last_buffer.holds(address, bytes); ++i) {
        if (i == launch->buffer_count) return false;
        last_buffer = launch->buffers[i];
    }
    return true;
}

static __attribute__((noinline)) void check_off_stack(Address address, Address bytes, bool writes, void* caller) {
    if (is_shared(address, bytes)) {
        const Word offset = tw_emulator_shared_address(reinterpret_cast<void*>(address));
        record(writes ? shared_write : shared_read, offset, bytes, caller);
        writes ? write_shared(offset, bytes, now + lane->thread, caller) : read_shared(offset, bytes, caller);
    } else if (writes || !(arguments.holds(address, bytes) || constants.holds(address, bytes))) {
        if (!is_in_a_buffer(address, bytes)) fail(writes ? write_out_of_bounds : read_out_of_bounds, address, bytes, caller);
        record(writes ? global_write : global_read, address, bytes, caller);
    }
}

static void check_alignment(Address address, Address alignment, void* caller) {
    if (address & (alignment - 1)) fail(misaligned, address, alignment, caller);
}

static inline void check(Address address, Address bytes, Address alignment, bool writes, void* caller) {
    if (address - lane->stack_begin < stack_bytes || !bytes) return;
    check_alignment(address, alignment, caller);
    check_off_stack(address, bytes, writes, caller);
}

extern "C" {

void tw_emulator_read(Address at, Address bytes, Address alignment) { check(at, bytes, alignment, false, CALLER); }
void tw_emulator_write(Address at, Address bytes, Address alignment) { check(at, bytes, alignment, true, CALLER); }
void tw_emulator_update(Address at, Address bytes, Address alignment) {
    if (!is_shared(at, bytes)) return check(at, bytes, alignment, true, CALLER);
    check_alignment(at, alignment, CALLER);
    update_shared(tw_emulator_shared_address(reinterpret_cast<void*>(at)), bytes, CALLER);
}
void tw_emulator_bad_index(long index, void* caller) { fail(bad_index, 0, index, caller); }
void tw_emulator_bad_division(void* caller) { fail(bad_division, 0, 0, caller); }

Word tw_emulator_shared_address(const void* pointer) {
    const Address address = Address(pointer);
    if (static_shared.holds(address, 0)) return address - static_shared.begin;
    return static_bytes() + address - dynamic_shared.begin;
}

// cp.async, or a load to LDS. The bytes are in flight, and may not be touched, until the thread waits for their group.
void tw_emulator_copy_async(Word destination, const void* source, int bytes, int source_bytes) {
    const Address to = Address(shared_pointer(destination));
    if (!is_shared(to, bytes)) fail(write_out_of_bounds, to, bytes, CALLER);
    check_alignment(destination, bytes, CALLER);
    if (source_bytes) {
        check_alignment(Address(source), bytes, CALLER);
        check_off_stack(Address(source), source_bytes, false, CALLER);
    }
    record(shared_write, destination, bytes, CALLER);
    write_shared(destination, bytes, in_flight, CALLER);
    CopyQueue& queue = copy_queues[lane->thread];
    if (queue.tail - queue.head == max_copies_in_flight) fail(too_many_copies, 0, max_copies_in_flight, CALLER);
    copies[queue.tail++ % max_copies_in_flight][lane->thread] = {
        static_cast<const Byte*>(source), destination, queue.committed_groups, bytes, source_bytes};
}

void tw_emulator_commit_copies() { ++copy_queues[lane->thread].committed_groups; }

void tw_emulator_wait_for_copies(int groups_in_flight) {
    for (CopyQueue& queue = copy_queues[lane->thread]; queue.head != queue.tail; ++queue.head) {
        const Copy& copy = copies[queue.head % max_copies_in_flight][lane->thread];
        if (copy.group + groups_in_flight >= queue.committed_groups) break;
        Byte* to = shared_pointer(copy.destination);
        for (int i = 0; i < copy.bytes; ++i) {
            to[i] = i < copy.source_bytes ? copy.source[i] : 0;
            writers[copy.destination + i] = now + lane->thread;
        }
    }
}

}  // extern "C"
}  // namespace emulator
