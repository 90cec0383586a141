// What an emulated kernel and the emulator's machine know of each other. kernel.py mirrors the records.
namespace emulator {

using Byte = unsigned char;
using Word = unsigned int;
using Address = unsigned long;

enum Format {
    f32_format, f16_format, bf16_format, i8_format, f8e4m3_format, f8e4m3fnuz_format, tf32_format, f64_format
};

// D += A B over one wave. Each table gives, for every item of every lane in turn, its row-major place.
struct MatrixInstruction {
    int m, n, k;
    Format format;
    bool flushes_subnormals;
    int a_items, b_items, d_items;
    const short *a_places, *b_places, *d_places;
};

struct Index {
    Word x, y, z;
};

// Where a kernel's binary keeps its entry, its constants and its static shared memory.
struct Image {
    void (*entry)(const Byte* arguments);
    Address argument_bytes;
    const Byte *begin, *constants_end, *shared_begin, *shared_end;
};

}  // namespace emulator

extern "C" {
// A lane has its own stack and registers, so to it these four never change.
__attribute__((const)) emulator::Index tw_emulator_thread_index();
__attribute__((const)) emulator::Index tw_emulator_block_index();
__attribute__((const)) emulator::Index tw_emulator_block_size();
__attribute__((const)) emulator::Index tw_emulator_grid_size();

void tw_emulator_block_barrier();
void tw_emulator_wave_barrier();
emulator::Word tw_emulator_exchange(emulator::Word value, int source_lane);
void tw_emulator_multiply(const emulator::MatrixInstruction*, const void* a, const void* b, void* d);
void tw_emulator_load_matrices(emulator::Word* fragments, int count, bool transposed, emulator::Word row_address);
void tw_emulator_load_transposed(void* column, emulator::Word address);

emulator::Word tw_emulator_shared_address(const void* pointer);
void tw_emulator_copy_async(emulator::Word destination, const void* source, int bytes, int source_bytes);
void tw_emulator_commit_copies();
void tw_emulator_wait_for_copies(int groups_in_flight);

void tw_emulator_bad_index(long index, void* caller);
void tw_emulator_bad_division(void* caller);
}
