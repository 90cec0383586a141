// Adds the partial sums of a split K, always in the same order, and applies the epilogue.
// A thread takes a run of columns. Where there are many splits, 2^slice_bits threads share them.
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

// NaN stays NaN.
template <typename T> TW_INLINE T clamp_to(T x, T low, T high) {
    const T raised = x < low ? low : x;
    return raised > high ? high : raised;
}

TW_INLINE f32 to_f32(f32 x) { return x; }
TW_INLINE f32 to_f32(i32 x) { return (f32)x; }
TW_INLINE f32 to_f32(bf16 x) { return bit_cast<f32>((u32)x.bits << 16); }

TW_INLINE bf16 to_bf16(f32 x) {
    bf16 narrow;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
    return narrow;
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

// `blocks` is how many must fit on an SM, which bounds the registers.
#define TW_KERNEL(threads, blocks) extern "C" __global__ __launch_bounds__(threads, blocks) void
TW_INLINE int thread_index() { return threadIdx.x; }
TW_INLINE u32 block_index_x() { return blockIdx.x; }
TW_INLINE u32 block_index_y() { return blockIdx.y; }
TW_INLINE void block_barrier() { __syncthreads(); }

// Under dependent launch: waits until all that the last kernel wrote can be read, and only then lets the next one start.
// In the other order, the next kernel could run beside the last one.
TW_INLINE void follow_previous_kernel() {
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
}

// The type through which N bytes of memory move in one access.
template <int N> struct Access;
template <> struct Access<1> { typedef u8 Type; };
template <> struct Access<2> { typedef u16 Type; };
template <> struct Access<4> { typedef u32 Type; };
template <> struct Access<8> { struct alignas(8) Type { u32 word[2]; }; };
template <> struct Access<16> { struct alignas(16) Type { u32 word[4]; }; };

template <typename T, int N> TW_INLINE void load_array(T (&values)[N], const void* from) {
    const auto whole = *(const typename Access<sizeof(T) * N>::Type*)from;
    memcpy(values, &whole, sizeof(whole));
}

template <typename T, int N> TW_INLINE void store_array(void* to, const T (&values)[N]) {
    *(typename Access<sizeof(T) * N>::Type*)to = bit_cast<typename Access<sizeof(T) * N>::Type>(values);
}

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

constexpr int THREADS = 256, RUN = 4;
constexpr int SIDES = 1;  // sums for each output

typedef Sum Total;

TW_KERNEL(256, 4) reduce_bf16_bf16(
    bf16* out, long long rows, long long columns,
    long long row_stride, long long column_stride, long long batch_stride,
    long long row_tiles, long long column_tiles, int width_bits,
    int slice_bits, const Sum* partials, int splits,
    long long split_stride, float alpha, float beta,
    int activation, int bias_is_f32, const void* bias,
    long long bias_stride_batch, int bias_stride_row, int bias_stride_col,
    long long tiles
) {
    follow_previous_kernel();
    const i64 tile = (i64)block_index_y() * 8388608 + block_index_x();
    if (tile >= tiles) return;
    const int runs = THREADS >> slice_bits, run = thread_index() & (runs - 1);
    const i64 band = tile / column_tiles, batch = band < row_tiles ? 0 : band / row_tiles;
    const i64 row = (band - batch * row_tiles) * (runs >> width_bits) + (run >> width_bits);
    const i64 column = (((tile - band * column_tiles) << width_bits) + (run & ((1 << width_bits) - 1))) * RUN;
    const int count = row < rows ? clamp_to<i64>(columns - column, 0, RUN) : 0;
    auto* const to = out + batch * batch_stride + row * row_stride + column * column_stride;

    Total sums[SIDES * RUN] = {};
    const int slice = (thread_index() << slice_bits) / THREADS, slices = 1 << slice_bits;
    const Sum* partial = partials + slice * split_stride + (batch * rows + row) * SIDES * columns + column;
    const i64 side_step = columns;
    #pragma unroll 1
    for (int split = slice; split < splits && count > 0; split += 4 * slices) {
        Sum parts[4][SIDES * RUN] = {};  // in flight together
        #pragma unroll
        for (int part = 0; part < 4; ++part, partial += slices * split_stride) {
            if (split + part * slices >= splits) break;
            if (columns % RUN == 0) {
                #pragma unroll
                for (int side = 0; side < SIDES; ++side) load_array((Sum (&)[RUN])parts[part][side * RUN], partial + side * side_step);
            } else {
                #pragma unroll
                for (int i = 0; i < SIDES * RUN; ++i) if (i % RUN < count) parts[part][i] = partial[i / RUN * side_step + i % RUN];
            }
        }
        #pragma unroll
        for (int i = 0; i < SIDES * RUN; ++i) sums[i] += ((Total)parts[0][i] + parts[1][i]) + ((Total)parts[2][i] + parts[3][i]);
    }
    if (slice_bits > 0) {
        __shared__ __align__(16) Total slice_sums[THREADS][SIDES * RUN];
        #pragma unroll
        for (int i = 0; i < SIDES * RUN; ++i) slice_sums[thread_index()][i] = sums[i];
        block_barrier();
        if (slice > 0) return;
        for (int other = run + runs; other < THREADS; other += runs) {
            #pragma unroll
            for (int i = 0; i < SIDES * RUN; ++i) sums[i] += slice_sums[other][i];
        }
    }
    if (count == 0) return;

    const Epilogue epilogue = {
        alpha, beta,
        activation, bias_is_f32, bias, bias_stride_batch, bias_stride_row, bias_stride_col,
    };
    Out values[RUN] = {};
    if (epilogue.reads_out()) {
        #pragma unroll
        for (int i = 0; i < RUN; ++i) if (i < count) values[i] = to[i * column_stride];
    }
    epilogue.apply<RUN>(sums, values, batch, row, column, count);
    if (count == RUN && column_stride == 1 && (u64)to % sizeof(values) == 0) {
        store_array(to, values);
    } else {
        #pragma unroll
        for (int i = 0; i < RUN; ++i) if (i < count) to[i * column_stride] = values[i];
    }
}
