// gemm rc bf16 to bf16, tile 128x256x64. One warp loads with TMA; 2 warpgroups multiply with wgmma.
//
//   for each tile of this block:
//       for each step of k:   producer: wait for an empty stage, start its loads
//                             consumers: wait for a full stage, multiply, hand it back
//       for each chunk:       consumers: finish the sums, stage them in shared memory, start their store
//
// Blocks of a cluster that differ in x share their loads of B, those that differ in y share A,
// and those that differ in z split k. wgmma's left operand is A and its right one B.
#define TW_INLINE __device__ __forceinline__

typedef unsigned char u8;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;
typedef float f32;
struct bf16 { u16 bits; };

template <typename To, typename From> TW_INLINE To bit_cast(const From& from) {
    static_assert(sizeof(To) == sizeof(From), "bit_cast needs types of one size");
    To to;
    memcpy(&to, &from, sizeof(To));
    return to;
}

// a * b + c, rounded once. The compiler is told not to fuse anything by itself.
TW_INLINE f32 fused(f32 a, f32 b, f32 c) { return fmaf(a, b, c); }

TW_INLINE f32 to_f32(f32 x) { return x; }
TW_INLINE f32 to_f32(i32 x) { return (f32)x; }
TW_INLINE f32 to_f32(bf16 x) { return bit_cast<f32>((u32)x.bits << 16); }

TW_INLINE bf16 to_bf16(f32 x) {
    bf16 narrow;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
    return narrow;
}

TW_INLINE u32 pack_bf16(f32 low, f32 high) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// 2^x to about two units in the last place; 0 where that is subnormal.
TW_INLINE f32 power_of_two(f32 x) {
    f32 power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

// 1 / (1 + 2^x)
TW_INLINE f32 logistic(f32 x) {
    const f32 denominator = 1.0f + power_of_two(x);
    f32 inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(denominator));
    return inverse;
}

// x times a gate in [0, 1]. -infinity gives NaN, as it does in NumPy and PyTorch.
template <typename T> TW_INLINE T gated(T x, f32 gate) { return x * T(gate); }

template <typename T> TW_INLINE T relu_of(T x) { return x < T(0) ? T(0) : x; }

// The normal distribution's tail beyond |x| is 2 to the power of a minimax polynomial.
template <typename T> TW_INLINE T gelu_of(T x) {
    const f32 size = fabsf((f32)x);
    const f32 distance = size < 14.0f ? size : 14.0f;
    f32 sum = -2.76136118e-09f;
    sum = fused(sum, distance, 1.39826908e-07f);
    sum = fused(sum, distance, -2.80128499e-06f);
    sum = fused(sum, distance, 2.73818356e-05f);
    sum = fused(sum, distance, -0.000111477691f);
    sum = fused(sum, distance, -0.000333556261f);
    sum = fused(sum, distance, 0.00732124242f);
    sum = fused(sum, distance, -0.0526641393f);
    sum = fused(sum, distance, -0.459159654f);
    sum = fused(sum, distance, -1.15110965f);
    sum = fused(sum, distance, -1.0f);
    const f32 tail = power_of_two(sum);
    return gated(x, x < T(0) ? tail : 1.0f - tail);
}

// (1 + tanh(u)) / 2 is 1 / (1 + e^(-2u)), which does not cancel for negative x.
template <typename T> TW_INLINE T gelu_tanh_of(T x) {
    const f32 v = (f32)x;
    return gated(x, logistic(v * fused(v * v, -0.102943240f, -2.30220820f)));
}

template <typename T> TW_INLINE T silu_of(T x) { return gated(x, logistic((f32)x * -1.44269504f)); }

template <int N, typename T> TW_INLINE void activate(T* values, i32 activation) {
    if (activation == 1) {
        #pragma unroll
        for (int i = 0; i < N; ++i) values[i] = relu_of(values[i]);
    } else if (activation == 2) {
        // Halves that change places run this long code twice, for one move a value.
        constexpr int TURNS = N >= 16 && N % 2 == 0 ? 2 : 1, REST = N - N / TURNS;
        #pragma unroll 1
        for (int turn = 0; turn < TURNS; ++turn) {
            #pragma unroll
            for (int i = 0; i < N / TURNS; ++i) {
                const T value = gelu_of(values[i]);
                values[i] = values[REST + i], values[REST + i] = value;
            }
        }
    } else if (activation == 3) {
        // Halves that change places run this long code twice, for one move a value.
        constexpr int TURNS = N >= 16 && N % 2 == 0 ? 2 : 1, REST = N - N / TURNS;
        #pragma unroll 1
        for (int turn = 0; turn < TURNS; ++turn) {
            #pragma unroll
            for (int i = 0; i < N / TURNS; ++i) {
                const T value = gelu_tanh_of(values[i]);
                values[i] = values[REST + i], values[REST + i] = value;
            }
        }
    } else if (activation == 4) {
        #pragma unroll
        for (int i = 0; i < N; ++i) values[i] = silu_of(values[i]);
    }
}
TW_INLINE void prefetch_to_l2(const void* line) { asm volatile("prefetch.global.L2 [%0];" :: "l"(line)); }

typedef f32 Sum;
typedef f32 Real;
typedef bf16 Out;

// out = activation(alpha * sum + beta * out + bias), rounded once.
struct Epilogue {
    Real alpha, beta;
    i32 activation;
    i32 bias_is_f32;   // otherwise it has the type of out
    const void* bias;  // null when there is none
    i64 bias_stride_batch;
    i32 bias_stride_row, bias_stride_col;  // each 0 or 1

    // Whether out is just round(sum).
    TW_INLINE bool is_plain() const {
        return alpha == 1 && beta == 0 && activation == 0 && !bias;
    }
    TW_INLINE bool reads_out() const { return beta != 0; }

    static TW_INLINE Out round(Real value) { return to_bf16(value); }
    static TW_INLINE Real widen(Out value) { return to_f32(value); }

    // With no bias this is -0, which changes no sum that it is added to.
    TW_INLINE Real bias_at(i64 batch, i64 row, i64 col) const {
        if (!bias) return Real(-0.0f);
        const i64 index = batch * bias_stride_batch + row * bias_stride_row + col * bias_stride_col;
        return bias_is_f32 ? ((const f32*)bias)[index] : widen(((const Out*)bias)[index]);
    }
    TW_INLINE Real scale_at(i64, i64) const { return alpha; }
    TW_INLINE Real with_old(Real addend, Out old) const { return fused(beta, widen(old), addend); }
    template <typename S> static TW_INLINE Real combine(S sum, Real scale, Real addend) { return fused(scale, (Real)sum, addend); }

    // Gives acc for `count` neighbours in one row, which stand STEP columns apart. `old` holds out, if reads_out().
    template <int N, int STEP = 1, typename S> TW_INLINE void accumulate(
        const S* sums, const Out* old, Real* reals, i64 batch, i64 row, i64 col, int count = N
    ) const {
        const Real first = bias_stride_col == 0 ? bias_at(batch, row, 0) : Real(-0.0f);
        #pragma unroll
        for (int i = 0; i < N; ++i) reals[i] = first;
        if (bias && bias_stride_col != 0) {
            const i64 start = batch * bias_stride_batch + row * bias_stride_row + col;
            if (!bias_is_f32) {
                #pragma unroll
                for (int i = 0; i < N; ++i) if (i < count) reals[i] = widen(((const Out*)bias)[start + i * STEP]);
            } else {
                #pragma unroll
                for (int i = 0; i < N; ++i) if (i < count) reals[i] = ((const f32*)bias)[start + i * STEP];
            }
        }
        if (reads_out()) {
            #pragma unroll
            for (int i = 0; i < N; ++i) if (i < count) reals[i] = with_old(reals[i], old[i]);
        }
        #pragma unroll
        for (int i = 0; i < N; ++i) if (i < count) reals[i] = combine(sums[i], alpha, reals[i]);
    }

    // The activation alone. Its values take the place of acc.
    template <int N> TW_INLINE void evaluate(Real* acc) const {
        activate<N>(acc, activation);
    }

    // Finishes `count` neighbours in one row of out. `values` holds the old out, if reads_out(), and gets the new.
    template <int N, typename S> TW_INLINE void apply(
        const S* sums, Out* values, i64 batch, i64 row, i64 col, int count = N, i64 = 0, i64 = 1
    ) const {
        Real reals[N];
        accumulate<N>(sums, values, reals, batch, row, col, count);
        evaluate<N>(reals);
        #pragma unroll
        for (int i = 0; i < N; ++i) values[i] = round(reals[i]);
    }
};

struct alignas(64) TensorMap { u64 opaque[16]; };
enum : u32 { ALONE = 1 };

TW_INLINE bool elect_one() {
    u32 elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, -1; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
    return elected;
}
TW_INLINE void named_sync(u32 name, u32 threads) { asm volatile("bar.sync %0, %1;" :: "r"(name), "r"(threads) : "memory"); }
TW_INLINE void named_arrive(u32 name, u32 threads) { asm volatile("bar.arrive %0, %1;" :: "r"(name), "r"(threads) : "memory"); }
TW_INLINE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }
TW_INLINE void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }
// The same place in the shared memory of another block of the cluster.
TW_INLINE u32 in_block(u32 address, u32 rank) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}

TW_INLINE void barrier_init(u32 barrier, u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(barrier), "r"(arrivals) : "memory");
}
TW_INLINE void barrier_expect(u32 barrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(barrier), "r"(bytes) : "memory");
}
TW_INLINE void barrier_arrive(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" :: "r"(barrier) : "memory");
}
TW_INLINE void barrier_wait(u32 barrier, u32 phase) {
    asm volatile("{ .reg .pred p; retry: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra retry; }"
        :: "r"(barrier), "r"(phase) : "memory");
}
TW_INLINE bool barrier_passes_within(u32 barrier, u32 phase, u32 cycles) {
    u32 passed;
    for (const u32 start = clock(); ; ) {
        asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
            : "=r"(passed) : "r"(barrier), "r"(phase) : "memory");
        if (passed || (u32)clock() - start > cycles) return passed;
    }
}

// Lets the copy engine see what this thread wrote to shared memory.
TW_INLINE void fence_for_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
TW_INLINE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" :: "l"(&map)); }
// Copies a box to this block ALONE, or to every block whose bit is set in `blocks`. Elements beyond an edge arrive as zeros.
TW_INLINE void tma_load(u32 to, const TensorMap& map, u32 barrier, u32 blocks, i32 x, i32 y, i32 z) {
    if (blocks == ALONE) {
        asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%4, %5, %6}], [%2];"
            :: "r"(to), "l"(&map), "r"(barrier), "h"((u16)blocks), "r"(x), "r"(y), "r"(z) : "memory");
    } else if (blocks != 0) {
        asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1, {%4, %5, %6}], [%2], %3;"
            :: "r"(to), "l"(&map), "r"(barrier), "h"((u16)blocks), "r"(x), "r"(y), "r"(z) : "memory");
    }
}
TW_INLINE void tma_prefetch(const TensorMap& map, i32 x, i32 y, i32 z) {
    asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" :: "l"(&map), "r"(x), "r"(y), "r"(z));
}
TW_INLINE void tma_store(u32 from, const TensorMap& map, i32 x, i32 y, i32 z) {
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%1, {%2, %3, %4}], [%0];"
        :: "r"(from), "l"(&map), "r"(x), "r"(y), "r"(z) : "memory");
}
TW_INLINE void tma_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
// Waits until at most `Pending` groups of stores have yet to read their shared memory.
template <int Pending> TW_INLINE void tma_wait() { asm volatile("cp.async.bulk.wait_group.read %0;" :: "n"(Pending) : "memory"); }

// Writes four sums to another block, and counts their bytes on a barrier there.
TW_INLINE void send_four(u32 address, u32 barrier, const Sum* sums) {
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, [%1];"
        :: "r"(address), "r"(barrier), "f"(sums[0]), "f"(sums[1]), "f"(sums[2]), "f"(sums[3]) : "memory");
}
// Writes 4 8x8 matrices. Each lane gives the address of one row.
TW_INLINE void store_matrices(u32 address, const u32* pairs) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
        :: "r"(address), "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]) : "memory");
}

TW_INLINE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
TW_INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending> TW_INLINE void wgmma_wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(Pending) : "memory"); }
// Keeps the compiler from moving uses of the sums across a wait.
TW_INLINE void pin(Sum (&sums)[128]) {
    #pragma unroll
    for (int i = 0; i < 128; ++i) asm volatile("" : "+f"(sums[i]) :: "memory");
}
// d = left * right + (accumulate ? d : 0), for operands that two descriptors find in shared memory.
TW_INLINE void wgmma(Sum (&d)[128], u32 left, u32 right, bool accumulate) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %130, 0; wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {"
        "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
        "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
        "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
        "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, "
        "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "
        "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, "
        "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, "
        "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
        "}, %128, %129, p, 1, 1, 0, 0; }" :
        "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7]),
        "+f"(d[8]), "+f"(d[9]), "+f"(d[10]), "+f"(d[11]), "+f"(d[12]), "+f"(d[13]), "+f"(d[14]), "+f"(d[15]),
        "+f"(d[16]), "+f"(d[17]), "+f"(d[18]), "+f"(d[19]), "+f"(d[20]), "+f"(d[21]), "+f"(d[22]), "+f"(d[23]),
        "+f"(d[24]), "+f"(d[25]), "+f"(d[26]), "+f"(d[27]), "+f"(d[28]), "+f"(d[29]), "+f"(d[30]), "+f"(d[31]),
        "+f"(d[32]), "+f"(d[33]), "+f"(d[34]), "+f"(d[35]), "+f"(d[36]), "+f"(d[37]), "+f"(d[38]), "+f"(d[39]),
        "+f"(d[40]), "+f"(d[41]), "+f"(d[42]), "+f"(d[43]), "+f"(d[44]), "+f"(d[45]), "+f"(d[46]), "+f"(d[47]),
        "+f"(d[48]), "+f"(d[49]), "+f"(d[50]), "+f"(d[51]), "+f"(d[52]), "+f"(d[53]), "+f"(d[54]), "+f"(d[55]),
        "+f"(d[56]), "+f"(d[57]), "+f"(d[58]), "+f"(d[59]), "+f"(d[60]), "+f"(d[61]), "+f"(d[62]), "+f"(d[63]),
        "+f"(d[64]), "+f"(d[65]), "+f"(d[66]), "+f"(d[67]), "+f"(d[68]), "+f"(d[69]), "+f"(d[70]), "+f"(d[71]),
        "+f"(d[72]), "+f"(d[73]), "+f"(d[74]), "+f"(d[75]), "+f"(d[76]), "+f"(d[77]), "+f"(d[78]), "+f"(d[79]),
        "+f"(d[80]), "+f"(d[81]), "+f"(d[82]), "+f"(d[83]), "+f"(d[84]), "+f"(d[85]), "+f"(d[86]), "+f"(d[87]),
        "+f"(d[88]), "+f"(d[89]), "+f"(d[90]), "+f"(d[91]), "+f"(d[92]), "+f"(d[93]), "+f"(d[94]), "+f"(d[95]),
        "+f"(d[96]), "+f"(d[97]), "+f"(d[98]), "+f"(d[99]), "+f"(d[100]), "+f"(d[101]), "+f"(d[102]), "+f"(d[103]),
        "+f"(d[104]), "+f"(d[105]), "+f"(d[106]), "+f"(d[107]), "+f"(d[108]), "+f"(d[109]), "+f"(d[110]), "+f"(d[111]),
        "+f"(d[112]), "+f"(d[113]), "+f"(d[114]), "+f"(d[115]), "+f"(d[116]), "+f"(d[117]), "+f"(d[118]), "+f"(d[119]),
        "+f"(d[120]), "+f"(d[121]), "+f"(d[122]), "+f"(d[123]), "+f"(d[124]), "+f"(d[125]), "+f"(d[126]), "+f"(d[127])
        : "l"(0x40000040ull << 32 | left), "l"(0x40000040ull << 32 | right), "r"((u32)accumulate));
}

enum : int { TILE_M = 128, TILE_N = 256, TILE_K = 64 };
enum : int { CONSUMERS = 2 };
enum : int { SLABS = 1 };  // of 64 left rows, for each consumer
enum : int { RIGHT = 256 };
enum : int { CHUNK = 64, CHUNKS = 4 };  // the epilogue takes 64 by CHUNK at a time
enum : int { VALUES = CHUNK / 2 };  // what a thread holds of a chunk
enum : int { RESULTS = VALUES };  // and what it makes of them

// Shared memory: barriers, each consumer's factors, its staging slots, and the ring of stages.
enum : u32 { FULL = 0, EMPTY = 192, LANDED = 384, READY = LANDED + 16, STARTED = 408 };
enum : u32 { FACTORS = 416, STAGING = 3072, RING = 35840 };
enum : u32 { SLOTS = 2, SLOT_BYTES = 8192, STAGE_BYTES = 49152, B_IN_STAGE = 16384 };

// A place in the ring. The phase flips with each lap.
struct Cursor {
    u32 stage, phase;
    TW_INLINE void advance(u32 stages) {
        if (++stage == stages) stage = 0, phase ^= 1;
    }
};

// This block's place in its cluster of m by n by `splits`.
struct Cluster {
    u32 m, n = gridDim.y, splits = gridDim.z;
    u32 shift_m = m >> 1, shift_n = n >> 1;  // the logarithm of 1, 2 or 4
    u32 place_m = blockIdx.x & (m - 1), place_n = blockIdx.y, split = blockIdx.z;
    u32 peers = m * n, first_peer = split * peers;  // the blocks that share loads
};

struct Tile { i32 batch, row, col; };

// Divides an index under 2^31 by `count`, with the host's multiplier and shift, and gives the remainder.
TW_INLINE u32 take_digit(u32& index, u32 count, u64 reciprocal) {
    const u32 whole = index;
    index = (__umulhi(whole, (u32)reciprocal) + whole) >> (u32)(reciprocal >> 32);
    return whole - index * count;
}

// A block takes the tiles `first`, `first + stride` and so on, while it `has` them.
// Clusters walk down bands of `band` rows of tiles, so that neighbours in time meet in L2.
struct Scheduler {
    u32 tiles, tiles_m, tiles_n, band;  // a cluster's tiles count as one
    i64 batch_reciprocal, band_reciprocal, height_reciprocal, last_height_reciprocal;
    Cluster cluster;
    u32 first = blockIdx.x >> cluster.shift_m, stride = gridDim.x >> cluster.shift_m;

    TW_INLINE bool has(u32 index) const { return index < tiles; }
    TW_INLINE Tile tile_at(u32 index) const {
        u32 bands = take_digit(index, tiles_m * tiles_n, batch_reciprocal);
        u32 across = take_digit(bands, band * tiles_n, band_reciprocal);
        const u32 top = bands * band, height = min(band, tiles_m - top);
        const u32 down = top + take_digit(across, height, height == band ? +height_reciprocal : +last_height_reciprocal);
        return {(i32)index, (i32)((down * cluster.m + cluster.place_m) * TILE_M), (i32)((across * cluster.n + cluster.place_n) * TILE_N)};
    }
};
// Where a chunk starts in a consumer's part of the tile, and where a thread's value i lies in a chunk.
TW_INLINE u32 left_of(u32 chunk) { return chunk / (RIGHT / CHUNK) * 64; }
TW_INLINE u32 right_of(u32 chunk) { return chunk % (RIGHT / CHUNK) * CHUNK; }
TW_INLINE u32 left_of(u32 thread, int i) { return thread / 32 * 16 + i / 2 % 2 * 8 + thread / 4 % 8; }
TW_INLINE u32 right_of(u32 thread, int i) { return i / 4 * 8 + thread % 4 * 2 + i % 2; }

TW_INLINE void take_chunk(const Sum (&sums)[SLABS][RIGHT / 2], int chunk, Sum (&values)[VALUES]) {
    #pragma unroll
    for (int i = 0; i < VALUES; ++i) values[i] = sums[chunk / (RIGHT / CHUNK)][chunk % (RIGHT / CHUNK) * VALUES + i];
}
// Registers have no addresses, so a loop that stays rolled picks them with a jump.
TW_INLINE void select_chunk(const Sum (&sums)[SLABS][RIGHT / 2], u32 chunk, Sum (&values)[VALUES]) {
    switch (chunk) {
    case 0: take_chunk(sums, 0, values); break;
    case 1: take_chunk(sums, 1, values); break;
    case 2: take_chunk(sums, 2, values); break;
    default: take_chunk(sums, 3, values); break;
    }
}
enum : u32 { CHUNK_BYTES = 64 * CHUNK * sizeof(Sum) };
// Sends every chunk that another block finishes to that block. This one's are `own` and every `splits`-th after it.
TW_INLINE void scatter_sums(const Sum (&sums)[SLABS][RIGHT / 2], u32 landing, u32 landed, u32 own, u32 first_rank, u32 rank_stride) {
    const u32 split = blockIdx.z, splits = gridDim.z;
    u32 in_round = 0;
    #pragma unroll
    for (int chunk = 0; chunk < CHUNKS; ++chunk) {
        if (in_round != own) {
            const u32 ahead = in_round - own + (in_round < own ? splits : 0);
            const u32 rank = first_rank + (split + ahead - (split + ahead < splits ? 0 : splits)) * rank_stride;
            const u32 to = in_block(landing + (ahead - 1) * CHUNK_BYTES, rank), barrier = in_block(landed, rank);
            Sum values[VALUES];
            take_chunk(sums, chunk, values);
            #pragma unroll
            for (int i = 0; i < VALUES; i += 4) send_four(to + i * 512, barrier, values + i);
        }
        if (++in_round == splits) in_round = 0, landing += (splits - 1) * CHUNK_BYTES;
    }
}
TW_INLINE void add_sums(const u8* landing, Sum (&values)[VALUES]) {
    struct alignas(16) Four { Sum sums[4]; };
    #pragma unroll
    for (int i = 0; i < VALUES; i += 4) {
        const Four four = *(const Four*)(landing + i * 512);
        #pragma unroll
        for (int j = 0; j < 4; ++j) values[i + j] += four.sums[j];
    }
}

// The byte of a staging slot that holds an element of its chunk.
TW_INLINE u32 staged_at(u32 row, u32 col) { return row * 128 + ((col / 8) ^ (row % 8)) * 16 + col % 8 * 2; }
// Where a thread's result i is staged.
TW_INLINE Out& staged(u8* slot, u32 thread, u32 i) { return *(Out*)(slot + (thread / 32 * 2048 + i / 2 % 2 * 1024 + thread / 4 % 8 * 128 + ((i / 4) ^ (thread / 4 % 8)) * 16 + thread % 4 * 4 + i % 2 * 2)); }
template <typename T> TW_INLINE void stage_chunk(u8* slot, const T (&values)[RESULTS], u32 thread) {
    #pragma unroll
    for (u32 store = 0; store < RESULTS / 8; ++store) {
        u32 pairs[4];
        #pragma unroll
        for (int j = 0; j < 4; ++j) {
            const T low = values[store * 8 + 2 * j], high = values[store * 8 + 2 * j + 1];
            pairs[j] = pack_bf16(low, high);
        }
        const u32 place = thread / 32 * 2048 + thread % 16 * 128 + ((store * 2 + thread / 16 % 2) ^ (thread % 8)) * 16;
        store_matrices((u32)__cvta_generic_to_shared(slot) + place, pairs);
    }
}

// A consumer's bias, fetched before its main loop. The axis that has no bias holds -0.
struct alignas(16) Factors {
    Real left_bias[SLABS * 64], right_bias[RIGHT];

    TW_INLINE void load(const Epilogue& epilogue, i32 batch, i32 left_origin, i32 right_origin, i32 lefts, i32 rights, u32 thread) {
        const bool by_row = epilogue.bias_stride_row != 0;
        #pragma unroll
        for (i32 first = 0; first < SLABS * 64; first += 128) {
            const i32 i = min(first + (i32)thread, SLABS * 64 - 1), row = min(left_origin + i, lefts - 1);
            const Real bias = by_row ? epilogue.bias_at(batch, row, 0) : Real(-0.0f);
            if (first + thread < SLABS * 64) left_bias[i] = bias;
        }
        #pragma unroll
        for (i32 first = 0; first < RIGHT; first += 128) {
            const i32 i = min(first + (i32)thread, RIGHT - 1), col = min(right_origin + i, rights - 1);
            const Real bias = !by_row ? epilogue.bias_at(batch, 0, col) : Real(-0.0f);
            if (first + thread < RIGHT) right_bias[i] = bias;
        }
    }
    TW_INLINE void biases(u32 chunk, u32 thread, Real (&reals)[VALUES]) const {
        #pragma unroll
        for (int i = 0; i < VALUES; ++i)
            reals[i] = left_bias[left_of(chunk) + left_of(thread, i)] + right_bias[right_of(chunk) + right_of(thread, i)];
    }
    // Adds the scaled sums to `reals`.
    TW_INLINE void scale(const Epilogue& epilogue, u32 chunk, u32 thread, const Sum (&sums)[VALUES], Real (&reals)[VALUES]) const {
        #pragma unroll
        for (int i = 0; i < VALUES; ++i) {
            reals[i] = Epilogue::combine(sums[i], epilogue.alpha, reals[i]);
        }
    }
};

// The same, with the upper half of a policy that tells L2 how long to keep the lines.
TW_INLINE void tma_load(u32 to, const TensorMap& map, u32 barrier, u32 blocks, i32 x, i32 y, i32 z, u32 policy) {
    if (blocks == ALONE) {
        asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1, {%4, %5, %6}], [%2], %7;"
            :: "r"(to), "l"(&map), "r"(barrier), "h"((u16)blocks), "r"(x), "r"(y), "r"(z), "l"((u64)policy << 32) : "memory");
    } else if (blocks != 0) {
        asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint [%0], [%1, {%4, %5, %6}], [%2], %3, %7;"
            :: "r"(to), "l"(&map), "r"(barrier), "h"((u16)blocks), "r"(x), "r"(y), "r"(z), "l"((u64)policy << 32) : "memory");
    }
}

// One warp of every block shares out the first `bytes` of some lines. That needs no tile and no tensor map, so memory starts at once.
TW_INLINE void ask_l2_for(const u8* start, u32 lines, u32 bytes, u32 pitch) {
    const u32 shift = 32 - __clz((bytes - 1) / 128), lanes = gridDim.x * gridDim.y * gridDim.z * 32;
    #pragma unroll 1
    for (u32 at = ((blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x) * 32 + threadIdx.x % 32; at >> shift < lines; at += lanes) {
        const u32 line = at >> shift, along = (at - (line << shift)) * 128;
        if (along < bytes) prefetch_to_l2(start + (u64)line * pitch + along);
    }
}
extern __shared__ __align__(1024) u8 shared[];

// The kernel's arguments, and the roles that share them.
struct Block {
    const u8* a_head; const u8* b_head; unsigned a_head_lines; unsigned a_head_bytes;
    unsigned a_head_pitch; unsigned b_head_lines; unsigned b_head_bytes; unsigned b_head_pitch;
    const TensorMap& a_map; const TensorMap& a_edge_map; const TensorMap& b_map; const TensorMap& b_edge_map;
    const TensorMap& b_second_map; const TensorMap& b_third_map; const TensorMap& out_map; Out* out;
    long long out_stride_batch; long long out_stride_row; long long out_stride_col; int m;
    int n; int tma_out; unsigned steps; unsigned longer_shares;
    unsigned prefetch_steps; unsigned stages; unsigned cluster_m; unsigned landing_offset;
    unsigned landing_bytes; unsigned missing_chunks; unsigned last_k; unsigned tiles;
    unsigned tiles_m; unsigned tiles_n; unsigned band; long long batch_reciprocal;
    long long band_reciprocal; long long height_reciprocal; long long last_height_reciprocal; unsigned k_origin;
    int a_batched; unsigned b_policy; int b_batched; int b_second_col;
    int b_third_col; float alpha; float beta; int activation;
    int bias_is_f32; const void* bias; long long bias_stride_batch; int bias_stride_row;
    int bias_stride_col;
    const u32 base = (u32)__cvta_generic_to_shared(shared);
    const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
    const Cluster cluster = {cluster_m};
    const u32 split = cluster.split, splits = cluster.splits, peers = cluster.peers;
    const Scheduler scheduler = {tiles, tiles_m, tiles_n, band, batch_reciprocal, band_reciprocal, height_reciprocal, last_height_reciprocal, cluster};

    // The blocks that split or slice k take `steps` each, and the first `longer_shares` of them one more.
    TW_INLINE u32 share_of(Tile tile) const { return split; }
    TW_INLINE u32 steps_of(Tile tile) const { return steps + (share_of(tile) < longer_shares); }
    TW_INLINE u32 first_step(Tile tile) const { return share_of(tile) * steps + min(share_of(tile), longer_shares); }
    const i32 columns = n;  // of out

    // What lies beyond the end of k arrives as zeros, and so does the only step of an empty k.
    TW_INLINE i32 whole_k_at(Tile tile, u32 step) const { return k_origin + (first_step(tile) + step) * TILE_K; }
    // TMA makes zeros slowly. So a short last step starts further back, and skips the parts that the step before it took.
    TW_INLINE i32 k_at(Tile tile, u32 step) const { return min(whole_k_at(tile, step), (i32)last_k); }
    TW_INLINE u32 skipped_parts(Tile tile) const { return (u32)max(whole_k_at(tile, steps_of(tile) - 1) - (i32)last_k, 0) / 16; }
    // The first warp sets the barriers up. The loading warps wait for it alone, and not for the other consumers.
    enum : u32 { SET_UP = 5, SET_UP_THREADS = 192 };
    const bool is_clustered = peers * splits > 1;

    // Each block loads its share of the lines of every box, for all the peers that need them.
    const u32 a_lines = 128 >> cluster.shift_n, a_line = cluster.place_n * a_lines;
    const u32 b_lines = 256 >> cluster.shift_m, b_line = cluster.place_m * b_lines;
    const u32 a_blocks = cluster.n == 1 ? ALONE : ((cluster.m == 1 ? 0xf : cluster.m == 2 ? 0x55 : 0x11) & ((1 << peers) - 1)) << (cluster.first_peer + cluster.place_m);
    const u32 b_blocks = cluster.m == 1 ? ALONE : ((1 << cluster.m) - 1) << (cluster.first_peer + cluster.place_n * cluster.m);

    TW_INLINE void produce() const {
        if (is_clustered) cluster_arrive();
        Tile tile = scheduler.tile_at(scheduler.first);
        named_sync(SET_UP, SET_UP_THREADS);
        if (peers > 1) cluster_wait();  // only shared loads reach the others' barriers
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (warp == 4 * CONSUMERS && elect_one()) {
            Cursor cursor = {0, 1};
            for (u32 index = scheduler.first; scheduler.has(index); tile = scheduler.tile_at(index += scheduler.stride)) {
                const u32 b_part = (tile.col >= b_second_col) + (tile.col >= b_third_col);
                const TensorMap& b_part_map = b_part == 0 ? b_map : b_part == 1 ? b_second_map : b_third_map;
                const i32 b_part_col = tile.col - (b_part == 0 ? 0 : b_part == 1 ? +b_second_col : +b_third_col);
                // Rows and columns beyond an edge are not loaded: TMA fills in zeros far more slowly than it copies.
                const u32 a_inside = max(min(m - tile.row, 128), 0);
                const TensorMap& a_source = a_line + a_lines <= a_inside ? a_map : a_edge_map;
                const u32 b_inside = max(min(n - tile.col, 256), 0);
                const TensorMap& b_source = b_line + b_lines <= b_inside ? b_part_map : b_edge_map;
                if (index == scheduler.first) {
                    asm volatile("griddepcontrol.wait;" ::: "memory");
                    asm volatile("griddepcontrol.launch_dependents;");
                    barrier_expect(base + STARTED, 0);
                }
                #pragma unroll 1
                for (u32 step = 0, tile_steps = steps_of(tile); step < tile_steps; ++step, cursor.advance(stages)) {
                    const u32 full = base + FULL + 8 * cursor.stage, stage = base + RING + cursor.stage * STAGE_BYTES;
                    const u32 stage_a = stage + a_line * 128, stage_b = stage + B_IN_STAGE + b_line * 128;
                    barrier_wait(base + EMPTY + 8 * cursor.stage, cursor.phase);
                    barrier_expect(full, a_inside * 128 + b_inside * 128);
                    const i32 k = k_at(tile, step);
                    tma_load(stage_a, a_source, full, a_inside > a_line ? a_blocks : 0, k, tile.row + a_line, tile.batch * a_batched);
                    tma_load(stage_b, b_source, full, b_inside > b_line ? b_blocks : 0, k, b_part_col + b_line, tile.batch * (b_batched >> b_part & 1), b_policy);
                }
            }
            // A peer that hands back a stage faults if this block has gone.
            #pragma unroll 1
            for (u32 i = 0; peers > 1 && i < stages; ++i, cursor.advance(stages))
                barrier_wait(base + EMPTY + 8 * cursor.stage, cursor.phase);
        }
    }

    // The kernel before this one may still be writing our inputs, but L2 is coherent, so they can set
    // out for it already. Blocks that will read the same panels take different steps.
    TW_INLINE void prefetch(u32 first, u32 end) const {
        const Tile tile = scheduler.tile_at(scheduler.first);
        const u32 b_part = (tile.col >= b_second_col) + (tile.col >= b_third_col);
        const TensorMap& b_part_map = b_part == 0 ? b_map : b_part == 1 ? b_second_map : b_third_map;
        const i32 b_part_col = tile.col - (b_part == 0 ? 0 : b_part == 1 ? +b_second_col : +b_third_col);
        // Rows and columns beyond an edge are not loaded: TMA fills in zeros far more slowly than it copies.
        const u32 a_inside = max(min(m - tile.row, 128), 0);
        const TensorMap& a_source = a_line + a_lines <= a_inside ? a_map : a_edge_map;
        const u32 b_inside = max(min(n - tile.col, 256), 0);
        const TensorMap& b_source = b_line + b_lines <= b_inside ? b_part_map : b_edge_map;
        #pragma unroll 1
        for (u32 step = first + ((u32)tile.col / TILE_N >> cluster.shift_n); step < end; step += tiles_n) {
            const i32 k = k_at(tile, step);
            if (a_inside > a_line ? a_blocks : 0) tma_prefetch(a_source, k, tile.row + a_line, tile.batch * a_batched);
        }
        #pragma unroll 1
        for (u32 step = first + ((u32)tile.row / TILE_M >> cluster.shift_m); step < end; step += tiles_m) {
            const i32 k = k_at(tile, step);
            if (b_inside > b_line ? b_blocks : 0) tma_prefetch(b_source, k, b_part_col + b_line, tile.batch * (b_batched >> b_part & 1));
        }
    }

    // What the consumers do while the producer finds its first tile.
    TW_INLINE void set_up() const {
        // One thread with fixed addresses: for a barrier in each lane, the assembler would loop over the lanes and fence each.
        if (warp == 0 && elect_one()) {
            #pragma unroll
            for (u32 stage = 0; stage < 4; ++stage) {
                barrier_init(base + FULL + 8 * stage, 1);
                barrier_init(base + EMPTY + 8 * stage, 8 * peers);  // one arrival for each consuming warp
            }
            for (u32 consumer = 0; consumer < CONSUMERS; ++consumer) barrier_init(base + LANDED + 8 * consumer, 1);
            barrier_init(base + READY, 4 * CONSUMERS * splits);
            barrier_init(base + STARTED, 1);
            fence_for_tma();
            asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
        }
        __syncwarp();
        if (warp == 0) named_arrive(SET_UP, SET_UP_THREADS);
        if (is_clustered) cluster_arrive();
        // The first steps are asked for at once. More would only get in the producer's way, unless the kernel before holds that up.
        const bool is_early = warp == 1, is_late = warp == 2;
        if (is_late) named_sync(SET_UP, SET_UP_THREADS);
        if ((is_early || is_late) && elect_one() && (is_early || !barrier_passes_within(base + STARTED, 0, 800)))
            prefetch(is_early ? 0 : 2, is_early ? min(steps, 2) : prefetch_steps);
        __syncwarp();
        named_sync(0, 128 * CONSUMERS);
        if (is_clustered) cluster_wait();
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    }

    // With k split, the blocks share out the chunks. A consumer finishes this one, and every `splits`-th after it.
    // The last round lacks `missing_chunks`, so the second consumer starts that much further on.
    TW_INLINE u32 first_chunk_of(u32 consumer) const {
        const u32 chunk = split + consumer * missing_chunks;
        return chunk < splits ? chunk : chunk - splits;
    }

    TW_INLINE void consume() const {
        set_up();
        const Epilogue epilogue = {
            alpha, beta,
            activation, bias_is_f32, bias, bias_stride_batch, bias_stride_row, bias_stride_col,
        };
        const u32 consumer = warp / 4, thread = threadIdx.x % 128;
        const u32 first_left = consumer * SLABS * 64;
        const bool plain = epilogue.is_plain();
        Factors& factors = ((Factors*)(shared + FACTORS))[consumer];
        const bool storer = warp % 4 == 0 && elect_one();
        if (storer && tma_out) prefetch_map(out_map);

        // The low halves of wgmma's descriptors, which count in units of 16 bytes.
        const u32 ring = (base + RING) % 0x40000 / 16;
        const u32 a_ring = 0x10000 + ring + first_left / 64 * 512;
        const auto a_at_k = [](u32 part) -> u32 { return part * 2; };
        const u32 b_ring = 0x10000 + ring + B_IN_STAGE / 16;
        const auto b_at_k = [](u32 part) -> u32 { return part * 2; };
        // A stage may be refilled by any peer, so lane i tells peer i that this warp is done with it.
        const u32 peer_empty = in_block(base + EMPTY, cluster.first_peer + (lane < peers ? lane : 0));
        const auto release = [&](u32 stage) {
            if (lane < peers) barrier_arrive(peer_empty + 8 * stage);
        };

        Cursor cursor = {0, 0};
        const u32 first_slot = STAGING + consumer * SLOTS * SLOT_BYTES;
        u32 slot = first_slot;
        asm volatile("griddepcontrol.wait;" ::: "memory");
        for (u32 index = scheduler.first; scheduler.has(index); index += scheduler.stride) {
            const Tile tile = scheduler.tile_at(index);
            const u32 tile_steps = steps_of(tile), skipped = skipped_parts(tile);
            const i32 left_origin = tile.row + first_left, right_origin = tile.col;
            if (!plain) {
                factors.load(epilogue, tile.batch, left_origin, right_origin, m, n, thread);
                named_sync(1 + consumer, 128);
            }

            // The old values are read with ordinary loads, a few at a time, so they had better be in L2 by then.
            if (storer && tma_out && epilogue.reads_out()) {
                #pragma unroll 1
                for (u32 box = 0; box < CHUNKS * 1; ++box) {
                    const u32 chunk = box / 1;
                    const i32 left = left_origin + left_of(chunk), right = right_origin + right_of(chunk);
                    tma_prefetch(out_map, right + box % 1 * 64, left, tile.batch);
                }
            }

            Sum sums[SLABS][RIGHT / 2];
            u32 step = 0;
            u32 whole_steps = tile_steps - (skipped > 0);  // counted down, or the assembler would work it out in every step
            #pragma unroll 1
            do {
                const u32 a_stage = a_ring + cursor.stage * (STAGE_BYTES / 16), b_stage = b_ring + cursor.stage * (STAGE_BYTES / 16);
                barrier_wait(base + FULL + 8 * cursor.stage, cursor.phase);
                wgmma_begin();
                #pragma unroll
                for (int part = 0; part < 4; ++part) {
                    #pragma unroll
                    for (int slab = 0; slab < SLABS; ++slab)
                        wgmma(sums[slab], a_stage + a_at_k(part), b_stage + b_at_k(part), step > 0 || part > 0);
                }
                wgmma_commit();
                wgmma_wait<0>();
                release(cursor.stage);
                cursor.advance(stages);
            } while (++step, --whole_steps > 0);
            if (skipped > 0) {
                const u32 a_stage = a_ring + cursor.stage * (STAGE_BYTES / 16), b_stage = b_ring + cursor.stage * (STAGE_BYTES / 16);
                barrier_wait(base + FULL + 8 * cursor.stage, cursor.phase);
                #pragma unroll 1
                for (u32 part = skipped; part < 4; ++part) {
                    wgmma_begin();
                    #pragma unroll
                    for (int slab = 0; slab < SLABS; ++slab)
                        wgmma(sums[slab], a_stage + a_at_k(part), b_stage + b_at_k(part), true);
                    wgmma_commit();
                }
                wgmma_wait<0>();
                release(cursor.stage);
                cursor.advance(stages);
            }
            #pragma unroll
            for (int slab = 0; slab < SLABS; ++slab) pin(sums[slab]);

            const auto row_of = [&](u32 chunk) { return left_origin + (i32)left_of(chunk); };
            const auto col_of = [&](u32 chunk) { return right_origin + (i32)right_of(chunk); };
            // Sends off a staged chunk. The wait frees the slot of the chunk after it.
            const auto send = [&](u32 chunk, bool by_tma) {
                const u32 offset = slot;
                slot = slot == first_slot + (SLOTS - 1) * SLOT_BYTES ? first_slot : slot + SLOT_BYTES;
                if (by_tma) fence_for_tma();
                if (storer) tma_wait<SLOTS - 2>();
                named_sync(1 + consumer, 128);
                const i32 row = row_of(chunk), col = col_of(chunk);
                if (!by_tma) {
                    // TMA would write whole 16-byte pieces, past the end of a row.
                    const i32 down = thread / 64, across = thread % 64, rows = across < columns - col ? min(m - row, 64) : 0;
                    Out* place = out + tile.batch * out_stride_batch + (i64)(row + down) * out_stride_row + (i64)(col + across) * out_stride_col;
                    #pragma unroll 1
                    for (i32 first = down; first < rows; first += 16) {
                        Out pieces[8];
                        #pragma unroll
                        for (int i = 0; i < 8; ++i) pieces[i] = *(Out*)(shared + offset + staged_at(first + i * 2, across));
                        #pragma unroll
                        for (int i = 0; i < 8; ++i, place += 2 * out_stride_row)
                            if (first + i * 2 < rows) *place = pieces[i];
                    }
                } else if (storer) {
                    tma_store(base + offset, out_map, col, row, tile.batch);
                    tma_commit();
                }
            };

            if (plain && tma_out && splits == 1) {
                #pragma unroll
                for (int chunk = 0; chunk < CHUNKS; ++chunk) {
                    Sum values[VALUES];
                    take_chunk(sums, chunk, values);
                    stage_chunk(shared + slot, values, thread);
                    send(chunk, true);
                }
                continue;
            }

            u32 first_chunk = 0;
            // A block that splits k gets the others' sums behind its stages. With no room there they land on the stages, once those are free.
            u32 landing = RING + landing_offset + consumer * landing_bytes + thread * 16;
            if (splits > 1) {
                const u32 first_rank = cluster.place_m + cluster.place_n * cluster.m, landed = base + LANDED + 8 * consumer;
                if (landing_offset == 0 && lane < splits) barrier_arrive(in_block(base + READY, first_rank + lane * peers));
                first_chunk = first_chunk_of(consumer);
                if (storer) barrier_expect(landed, landing_bytes - (first_chunk + missing_chunks < splits ? 0 : (splits - 1) * CHUNK_BYTES));
                if (landing_offset == 0) barrier_wait(base + READY, 0);
                scatter_sums(sums, base + landing, landed, first_chunk, first_rank, peers);
                barrier_wait(landed, 0);
            }
            #pragma unroll 1
            for (u32 chunk = first_chunk; chunk < CHUNKS; chunk += splits) {
                if (epilogue.reads_out()) {
                    const i32 row = row_of(chunk), col = col_of(chunk);
                    const i32 down = thread / 64, across = thread % 64, rows = across < columns - col ? min(m - row, 64) : 0;
                    Out* place = out + tile.batch * out_stride_batch + (i64)(row + down) * out_stride_row + (i64)(col + across) * out_stride_col;
                    #pragma unroll 1
                    for (i32 first = down; first < rows; first += 16) {
                        Out pieces[8] = {};
                        #pragma unroll
                        for (int i = 0; i < 8; ++i, place += 2 * out_stride_row)
                            if (first + i * 2 < rows) pieces[i] = *place;
                        #pragma unroll
                        for (int i = 0; i < 8; ++i) *(Out*)(shared + slot + staged_at(first + i * 2, across)) = pieces[i];
                    }
                    named_sync(1 + consumer, 128);
                }
                Sum values[VALUES];
                select_chunk(sums, chunk, values);
                #pragma unroll 1
                for (u32 other = 1; other < splits; ++other, landing += CHUNK_BYTES) add_sums(shared + landing, values);
                Real reals[VALUES];
                if (plain) {
                    #pragma unroll
                    for (int i = 0; i < VALUES; ++i) reals[i] = values[i];
                } else {
                    factors.biases(chunk, thread, reals);
                    if (epilogue.reads_out()) {
                        #pragma unroll
                        for (int i = 0; i < VALUES; ++i) reals[i] = epilogue.with_old(reals[i], staged(shared + slot, thread, i));
                        __syncwarp();
                    }
                    factors.scale(epilogue, chunk, thread, values, reals);
                    activate<VALUES>(reals, epilogue.activation);
                }
                stage_chunk(shared + slot, reals, thread);
                send(chunk, tma_out);
            }
        }
        if (storer) tma_wait<0>();  // shared memory must outlast the stores that read it
    }
};

extern "C" __global__ void __launch_bounds__(384, 1) hopper_gemm_rc_bf16_bf16_128x256x64_c2r1d4s2(
    const u8* a_head, const u8* b_head, unsigned a_head_lines,
    unsigned a_head_bytes, unsigned a_head_pitch, unsigned b_head_lines,
    unsigned b_head_bytes, unsigned b_head_pitch, const __grid_constant__ TensorMap a_map,
    const __grid_constant__ TensorMap a_edge_map, const __grid_constant__ TensorMap b_map, const __grid_constant__ TensorMap b_edge_map,
    const __grid_constant__ TensorMap b_second_map, const __grid_constant__ TensorMap b_third_map, const __grid_constant__ TensorMap out_map,
    Out* out, long long out_stride_batch, long long out_stride_row,
    long long out_stride_col, int m, int n,
    int tma_out, unsigned steps, unsigned longer_shares,
    unsigned prefetch_steps, unsigned stages, unsigned cluster_m,
    unsigned landing_offset, unsigned landing_bytes, unsigned missing_chunks,
    unsigned last_k, unsigned tiles, unsigned tiles_m,
    unsigned tiles_n, unsigned band, long long batch_reciprocal,
    long long band_reciprocal, long long height_reciprocal, long long last_height_reciprocal,
    unsigned k_origin, int a_batched, unsigned b_policy,
    int b_batched, int b_second_col, int b_third_col,
    float alpha, float beta, int activation,
    int bias_is_f32, const void* bias, long long bias_stride_batch,
    int bias_stride_row, int bias_stride_col
) {
    if (threadIdx.x / 64 == 1) {
        const bool is_b = threadIdx.x >= 96;
        ask_l2_for(is_b ? b_head : a_head, is_b ? b_head_lines : a_head_lines, is_b ? b_head_bytes : a_head_bytes, is_b ? b_head_pitch : a_head_pitch);
    }
    if (threadIdx.x == 128 * CONSUMERS) {
        prefetch_map(a_map);
        prefetch_map(b_map);
        if (m % 128 != 0) prefetch_map(a_edge_map);
        if (n % 256 != 0) prefetch_map(b_edge_map);
        if (b_second_col < n) prefetch_map(b_second_map), prefetch_map(b_third_map);
    }
    const Block block = {
        a_head, b_head, a_head_lines, a_head_bytes, a_head_pitch, b_head_lines, b_head_bytes, b_head_pitch,
        a_map, a_edge_map, b_map, b_edge_map, b_second_map, b_third_map, out_map, out,
        out_stride_batch, out_stride_row, out_stride_col, m, n, tma_out, steps, longer_shares,
        prefetch_steps, stages, cluster_m, landing_offset, landing_bytes, missing_chunks, last_k, tiles,
        tiles_m, tiles_n, band, batch_reciprocal, band_reciprocal, height_reciprocal, last_height_reciprocal, k_origin,
        a_batched, b_policy, b_batched, b_second_col, b_third_col, alpha, beta, activation,
        bias_is_f32, bias, bias_stride_batch, bias_stride_row, bias_stride_col,
    };
    if (block.warp >= 4 * CONSUMERS) block.produce();
    else block.consume();
}
