// Copies matrices with their columns in a given order. An index past the last column wraps round, and stays inside.
#define TW_INLINE __device__ __forceinline__

typedef unsigned short u16;
typedef unsigned u32;
typedef long long i64;

// NaN stays NaN.
template <typename T> TW_INLINE T clamp_to(T x, T low, T high) {
    const T raised = x < low ? low : x;
    return raised > high ? high : raised;
}

// `blocks` is how many must fit on an SM, which bounds the registers.
#define TW_KERNEL(threads, blocks) extern "C" __global__ __launch_bounds__(threads, blocks) void
TW_INLINE int thread_index() { return threadIdx.x; }
TW_INLINE u32 block_index_x() { return blockIdx.x; }
TW_INLINE u32 block_index_y() { return blockIdx.y; }

// Under dependent launch: waits until all that the last kernel wrote can be read, and only then lets the next one start.
// In the other order, the next kernel could run beside the last one.
TW_INLINE void follow_previous_kernel() {
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
}

typedef u16 Element;

TW_KERNEL(256, 4) reorder_16bit(
    Element* dense, const Element* source, const u32* order, long long rows,
    long long columns, long long row_tiles, long long pitch, long long batch_stride,
    long long row_stride, long long column_stride, long long order_stride, long long tiles
) {
    follow_previous_kernel();
    const i64 tile = (i64)block_index_y() * 8388608 + block_index_x();
    if (tile >= tiles) return;
    const i64 all_rows = tile / row_tiles, batch = all_rows / rows, start = (tile - all_rows * row_tiles) * 1024;
    const Element* const row = source + batch * batch_stride + (all_rows - batch * rows) * row_stride;
    const i64 end = clamp_to<i64>(columns, 0, start + 1024);
    for (i64 column = start + thread_index(); column < end; column += 256) {
        u32 index = order[batch * order_stride + column];
        if (index >= (u32)columns) index %= (u32)columns;
        dense[all_rows * pitch + column] = row[index * column_stride];
    }
}
