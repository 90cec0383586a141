// A GEMM on packed panels, f32 to f32, for cpu-avx2.
//
// for each piece of out that this block owns, at most M x N:
//   for each DEPTH of k:
//     for each B_GROUP of columns:        pack B, which then stays in L2
//       for each MR rows:                 pack A on its first use; it then stays in L1
//         for each NR columns:            multiply in registers, and add to the sums
//         after the last of k:            finish these rows through the epilogue
#define TW_INLINE __attribute__((always_inline)) inline

typedef int i32;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;
typedef float f32;

template <typename To, typename From> TW_INLINE To bit_cast(const From& from) {
    static_assert(sizeof(To) == sizeof(From), "bit_cast needs types of one size");
    To to;
    __builtin_memcpy(&to, &from, sizeof(To));
    return to;
}

// a * b + c, rounded once. The compiler is told not to fuse anything by itself.
TW_INLINE f32 fused(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }

// NaN stays NaN.
template <typename T> TW_INLINE T clamp_to(T x, T low, T high) {
    const T raised = x < low ? low : x;
    return raised > high ? high : raised;
}

TW_INLINE f32 to_f32(f32 x) { return x; }
TW_INLINE f32 to_f32(i32 x) { return (f32)x; }

// 2^x to about two units in the last place; 0 where that is subnormal.
TW_INLINE f32 power_of_two(f32 x) {
    const f32 shift = 0x1.8p23f + 127;  // leaves round(x), biased as an exponent, in the low bits
    const f32 bounded = clamp_to(x, -127.0f, 128.0f);
    const f32 shifted = bounded + shift;
    const f32 fraction = bounded - (shifted - shift);
    f32 sum = 0.000153533807f;
    sum = fused(sum, fraction, 0.00133988812f);
    sum = fused(sum, fraction, 0.00961843735f);
    sum = fused(sum, fraction, 0.0555033246f);
    sum = fused(sum, fraction, 0.240226479f);
    sum = fused(sum, fraction, 0.693147203f);
    sum = fused(sum, fraction, 1.0f);
    return sum * bit_cast<f32>(bit_cast<u32>(shifted) << 23);
}

// 1 / (1 + 2^x)
TW_INLINE f32 logistic(f32 x) {
    const f32 denominator = 1.0f + power_of_two(x);
    return 1.0f / denominator;
}

// x times a gate in [0, 1]. -infinity gives NaN, as it does in NumPy and PyTorch.
template <typename T> TW_INLINE T gated(T x, f32 gate) { return x * T(gate); }

template <typename T> TW_INLINE T relu_of(T x) { return x < T(0) ? T(0) : x; }

// The normal distribution's tail beyond |x| is 2 to the power of a minimax polynomial.
template <typename T> TW_INLINE T gelu_of(T x) {
    const f32 size = __builtin_fabsf((f32)x);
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
        #pragma clang loop vectorize_width(N) unroll(disable)
        for (int i = 0; i < N; ++i) values[i] = relu_of(values[i]);
    } else if (activation == 2) {
        #pragma clang loop vectorize_width(N) unroll(disable)
        for (int i = 0; i < N; ++i) values[i] = gelu_of(values[i]);
    } else if (activation == 3) {
        #pragma clang loop vectorize_width(N) unroll(disable)
        for (int i = 0; i < N; ++i) values[i] = gelu_tanh_of(values[i]);
    } else if (activation == 4) {
        #pragma clang loop vectorize_width(N) unroll(disable)
        for (int i = 0; i < N; ++i) values[i] = silu_of(values[i]);
    }
}

namespace {
    typedef f32 Sum;
    typedef f32 Real;
    typedef f32 Out;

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

        static TW_INLINE Out round(Real value) { return to_f32(value); }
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
            #pragma clang loop vectorize_width(N) unroll(disable)
            for (int i = 0; i < N; ++i) reals[i] = first;
            if (bias && bias_stride_col != 0) {
                const i64 start = batch * bias_stride_batch + row * bias_stride_row + col;
                #pragma clang loop vectorize_width(N) unroll(disable)
                for (int i = 0; i < count; ++i) reals[i] = ((const f32*)bias)[start + i * STEP];
            }
            if (reads_out()) {
                #pragma clang loop vectorize_width(N) unroll(disable)
                for (int i = 0; i < count; ++i) reals[i] = with_old(reals[i], old[i]);
            }
            #pragma clang loop vectorize_width(N) unroll(disable)
            for (int i = 0; i < count; ++i) reals[i] = combine(sums[i], alpha, reals[i]);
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
            #pragma clang loop vectorize_width(N) unroll(disable)
            for (int i = 0; i < count; ++i) values[i] = round(reals[i]);
        }
    };

    typedef f32 In;
    // A word holds one input element, widened to the type of the sums.
    typedef Sum Word;
    constexpr int LANES = 8, K_PACK = 1;
    typedef Word Vector __attribute__((vector_size(32), aligned(4)));

    TW_INLINE i64 smaller(i64 x, i64 y) { return x < y ? x : y; }
    TW_INLINE i64 larger(i64 x, i64 y) { return x > y ? x : y; }
    TW_INLINE i64 ceil_div(i64 x, i64 y) { return (x + y - 1) / y; }
    TW_INLINE Vector load(const Word* from) { return *(const Vector*)from; }
    TW_INLINE void store(Word* to, Vector words) { *(Vector*)to = words; }
    TW_INLINE Vector broadcast(Word word) { return word - Vector{}; }

    TW_INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
        #if defined(__clang__)
        return __builtin_elementwise_fma(a, b, sum);
        #else
        for (int i = 0; i < LANES; ++i) sum[i] = __builtin_fmaf(a[i], b[i], sum[i]);
        return sum;
        #endif
    }

    TW_INLINE Vector as_b(Vector words) { return words; }

    TW_INLINE Vector widen(const In* from) {
        return load(from);
    }

    // A vector of words from a line that runs along k.
    TW_INLINE Vector along_k(const In* from) {
        return widen(from);
    }

    // A vector of words from lines that run across k.
    TW_INLINE Vector across_k(const In* const (&lines)[K_PACK], i64 at) {
        return widen(lines[0] + at);
    }

    // The end of a line, padded with zeros, so that no load reaches past it.
    struct Tail {
        static constexpr int SIZE = LANES * K_PACK;
        In elements[SIZE] = {};
        #if defined(__clang__) && __has_builtin(__builtin_masked_load)
        TW_INLINE Tail(const In* from, int count) {
            typedef i32 Element;
            typedef Element Elements __attribute__((ext_vector_type(SIZE)));
            typedef bool Mask __attribute__((ext_vector_type(SIZE)));
            const Elements places = {0, 1, 2, 3, 4, 5, 6, 7};
            const auto mask = __builtin_convertvector(places < (Element)(count < SIZE ? count : SIZE), Mask);
            const Elements loaded = __builtin_masked_load(mask, (const Element*)from, Elements{});
            __builtin_memcpy(elements, &loaded, sizeof elements);
        }
        #else
        // In pieces of constant sizes, the largest first.
        __attribute__((noinline)) Tail(const In* from, int count) {
            #pragma GCC unroll 8
            for (int piece = SIZE, at = 0; piece; piece /= 2) {
                if (count - at >= piece && at + piece <= SIZE) __builtin_memcpy(elements + at, from + at, piece * sizeof(In)), at += piece;
            }
        }
        #endif
    };

    // The same as `widen`, from a line that may have only `count` elements left.
    TW_INLINE Vector widen_first(const In* from, int count) {
        return widen(Tail(from, count).elements);
    }

    // A vector of words from lines across k that have only `count` elements left.
    TW_INLINE Vector across_k(const In* const (&lines)[K_PACK], i64 at, int count) {
        if (__builtin_expect(count >= LANES, 1)) return across_k(lines, at);
        return across_k({Tail(lines[0] + at, count).elements}, 0);
    }

    TW_INLINE void copy_along_k(const In* line, int count, Word* words) {
        int at = 0;
        for (; at + LANES * K_PACK <= count; at += LANES * K_PACK) store(words + at / K_PACK, along_k(line + at));
        if (at < count) store(words + at / K_PACK, along_k(Tail(line + at, count - at).elements));
    }

    TW_INLINE void prefetch_bytes(const void* from, int bytes) {
        #pragma clang loop unroll(disable)
        for (int at = 0; at < bytes; at += 64) __builtin_prefetch((const char*)from + at, 0, 2);
    }
    constexpr int M = 1026, N = 1024, DEPTH = 256;
    constexpr int MR = 6, NR = 16;  // the register tile
    constexpr int STEP_WORDS = 1;  // of k, in one instruction
    constexpr int A_GROUP = 192, B_GROUP = 192;  // rows and columns packed at a time
    constexpr int HALVES = 1;  // groups of B for each group of out
    constexpr int A_LINES = 6;  // a panel of A, in lengths of DEPTH
    constexpr In ZEROS[256] = {};

    // Where things lie in scratch memory, in words.
    constexpr int B_START = 279072, SUMS_START = 328400;
    TW_INLINE i64 a_offset(i64 row, i64 word, i64 panel) { return panel * 1632 + row * 272 + word; }
    TW_INLINE i64 b_offset(i64 col, i64 word, i64 panel) { return panel * 4112 + word * 16 + col; }
    TW_INLINE i64 sums_offset(i64 col, i64 row, i64 group) { return group * 196992 + row * 192 + col; }

    // Sums that become `rows` runs of `cols` neighbours. `values` is out itself, or a buffer that the caller scatters.
    struct Patch {
        const Sum* sums;
        i64 sums_stride;
        Out* values;
        i64 values_stride;
        int rows, cols;
        i64 batch, row, col;  // of the first, as the epilogue counts them
    };

    struct Finisher {
        static constexpr int BITE = 16;  // a constant count keeps the epilogue's values in registers
        Epilogue epilogue;

        // Whether out is just its sums, rounded.
        TW_INLINE bool is_plain() const { return epilogue.is_plain(); }

        // Finishes `count` neighbours of one row of the patch, from column `at`.
        TW_INLINE void bite(const Patch& patch, i64 row, i64 at, int count) const {
            const Sum* const from = patch.sums + row * patch.sums_stride + at;
            const Sum* const sums = from;
            Out* const values = patch.values + row * patch.values_stride + at;
            epilogue.apply<BITE>(sums, values, patch.batch, patch.row + row, patch.col + at, count);
        }

        // These work on copies of the patch and of this, which no store can seem to change.
        __attribute__((noinline)) void finish_bites(const Patch& given) const {
            const Patch patch = given;
            const Finisher own = *this;
            for (i64 row = 0; row < patch.rows; ++row) {
                #pragma clang loop unroll(disable) vectorize(disable)
                for (i64 at = 0; at + BITE <= patch.cols; at += BITE) own.bite(patch, row, at, BITE);
            }
        }

        __attribute__((noinline)) void finish_ends(const Patch& given) const {
            const Patch patch = given;
            const Finisher own = *this;
            const int left = (u32)patch.cols % BITE;
            for (i64 row = 0; row < patch.rows; ++row) own.bite(patch, row, patch.cols - left, left);
        }

        // With no activation and no beta, whose branches would outlast a small filter's products. The last bite overlaps.
        __attribute__((noinline)) void finish_linear(const Patch& given) const {
            const Patch patch = given;
            Finisher own = *this;
            own.epilogue.activation = 0, own.epilogue.beta = 0;
            for (i64 row = 0; row < patch.rows; ++row) {
                #pragma clang loop unroll(disable) vectorize(disable)
                for (i64 at = 0; at < patch.cols; at += BITE) own.bite(patch, row, smaller(at, patch.cols - BITE), BITE);
            }
        }

        // Rounds the columns from `first` on, in pieces of a constant size. What is left goes in pieces of half that size.
        template <int PIECE> static TW_INLINE void round_pieces(const Patch& patch, i64 first) {
            const i64 end = patch.cols & -PIECE;
            #pragma clang loop unroll(disable) vectorize(disable)
            for (i64 row = 0; first < end && row < patch.rows; ++row) {
                const Sum* const sums = patch.sums + row * patch.sums_stride;
                Out* const values = patch.values + row * patch.values_stride;
                #pragma clang loop unroll(disable) vectorize(disable)
                for (i64 at = first; at < (PIECE == BITE ? end : first + 1); at += PIECE) {
                    #pragma clang loop unroll(disable) vectorize(assume_safety) vectorize_width(PIECE)
                    for (int i = 0; i < PIECE; ++i) values[at + i] = Epilogue::round(sums[at + i]);
                }
            }
            if constexpr (PIECE > 1) round_pieces<PIECE / 2>(patch, end);
        }
        static __attribute__((noinline)) void finish_plain(const Patch& patch) { round_pieces<BITE>(Patch(patch), 0); }

        TW_INLINE void finish(const Patch& patch) const {
            if (is_plain()) return finish_plain(patch);
            if (patch.cols >= BITE && epilogue.activation == 0 && !epilogue.reads_out()) return finish_linear(patch);
            if (patch.cols >= BITE) finish_bites(patch);
            if (patch.cols % BITE) finish_ends(patch);
        }
    };
    // One of the matrices that are joined to make an input. It holds the rows of A, or columns of B, from `first` to `end`.
    struct Part {
        const In* start;
        i64 stride, k_stride, first, end;
        TW_INLINE const In* at(i64 index, i64 k) const { return start + (index - first) * stride + k * k_stride; }
    };

    template <int COUNT> struct Parts {
        Part list[COUNT];
        TW_INLINE const Part& of(i64 index) const {
            int before = 0;
            for (int i = 0; i < COUNT - 1; ++i) before += index >= list[i].end;
            return list[before];
        }
        TW_INLINE const In* at(i64 index, i64 k) const { return of(index).at(index, k); }
    };

    // One matrix product of the batch. Strides are in elements, from one line to the next.
    struct View {
        i64 m, n, k;
        const In* a;
        const Parts<3>& b;
        Out* out;
        i64 a_stride, out_stride;
    };

    // The same `count` elements of each line of an operand.
    struct Lines {
        const In* start;
        i64 stride;
        int count;
        TW_INLINE const In* address(i64 line) const { return start + line * stride; }
        TW_INLINE const In* read(i64 line, In*) const { return address(line); }
        TW_INLINE void prefetch(i64 line) const { prefetch_bytes(address(line), count * sizeof(In)); }
    };

    struct ALines : Lines {
        TW_INLINE ALines(const View& view, i64 first, int count) : Lines{view.a + first, view.a_stride, count} {}
    };

    // Lines that cross from one part of B to the next are joined in a buffer.
    struct BLines : Lines {
        const Parts<3>& b;
        i64 first;
        bool crosses;
        TW_INLINE BLines(const View& view, i64 first, int count)
        : Lines{view.b.at(first, 0), view.b.of(first).k_stride, count}, b(view.b), first(first), crosses(first + count > b.of(first).end) {}
        TW_INLINE const In* read(i64 line, In* buffer) const {
            return __builtin_expect(crosses, 0) ? join(b, first, count, line, buffer) : address(line);
        }
        static __attribute__((noinline)) const In* join(const Parts<3>& b, i64 first, int count, i64 line, In* __restrict buffer) {
            for (i64 at = 0, length; at < count; at += length) {
                const In* const from = b.at(first + at, line);
                length = smaller(count - at, b.of(first + at).end - first - at);
                #pragma clang loop unroll(disable)
                for (i64 i = 0; i < length; ++i) buffer[at + i] = from[i];
            }
            return buffer;
        }
    };

    // The same `count` columns of each row of out.
    struct Output {
        const View& view;
        i64 first;
        int count;
        TW_INLINE Output(const View& view, i64 first, int count) : view(view), first(first), count(count) {}
        TW_INLINE Out* row(i64 index) const { return view.out + index * view.out_stride + first; }
        TW_INLINE void finish(const Finisher& finisher, const Sum* sums, i64 batch, i64 first_row, int rows) const {
            finisher.finish({sums, sums_offset(0, 1, 0), row(first_row), view.out_stride, rows, count, batch, first_row, first});
        }
    };
    constexpr int LINES_AHEAD = 8;  // how early a line is asked for

    // The words that the microkernel reads. What they have beyond the depth is packed as zeros.
    TW_INLINE int words_in(int depth) { return ceil_div(depth, K_PACK * STEP_WORDS) * STEP_WORDS; }

    // Copies rows that run along k into one panel. Rows past the last are zeros.
    void pack_a(const ALines& source, i64 first, int rows, int depth, Word* panel) {
        In buffer[DEPTH];
        for (int row = 0; row < MR; ++row) {
            Word* const words = panel + a_offset(row, 0, 0);
            copy_along_k(row < rows ? source.read(first + row, buffer) : ZEROS, depth, words);
        }
    }

    // Deals lines that run across k to the panels. The last vector ends in zeros.
    void pack_b(const View& view, i64 first, int cols, i64 k, int depth, Word* panels) {
        const BLines source(view, first, cols);
        In buffers[K_PACK][B_GROUP];
        for (int word = 0; word < words_in(depth); ++word) {
            const In* lines[K_PACK];
            for (int i = 0; i < K_PACK; ++i) {
                const int line = word * K_PACK + i;
                if (line + LINES_AHEAD < depth) source.prefetch(k + line + LINES_AHEAD);
                lines[i] = line < depth ? source.read(k + line, buffers[i]) : ZEROS;
            }
            constexpr int READ = (NR + LANES - 1) / LANES * LANES;
            int panel = 0;
            for (; panel * NR + READ <= cols; ++panel) {
                for (int i = 0; i < READ; i += LANES)
                    store(panels + b_offset(i, word, panel), as_b(across_k(lines, panel * NR + i)));
            }
            for (; panel * NR < cols; ++panel) {
                #pragma clang loop unroll(disable)
                for (int i = 0, at = panel * NR; i < READ && at < cols; i += LANES, at += LANES)
                    store(panels + b_offset(i, word, panel), as_b(across_k(lines, at, cols - at)));
            }
        }
    }

    template <int ROWS, int VECTORS> struct Tile {
        Vector sums[ROWS][VECTORS];

        template <typename Start> TW_INLINE explicit Tile(Start start) {
            for (int row = 0; row < ROWS; ++row) {
                for (int i = 0; i < VECTORS; ++i) sums[row][i] = start(row);
            }
        }

        template <typename A, typename B> TW_INLINE void add(A a, B b) {
            Vector across[VECTORS];
            for (int i = 0; i < VECTORS; ++i) across[i] = load(b(i, 0));
            for (int row = 0; row < ROWS; ++row) {
                Word word;  // it may lie in the input, which has another type and alignment
                __builtin_memcpy(&word, (const void*)a(row), sizeof word);
                const Vector down = broadcast(word);
                for (int i = 0; i < VECTORS; ++i) sums[row][i] = multiply_add(down, across[i], sums[row][i]);
            }
        }

        TW_INLINE void finish() {}
        TW_INLINE Vector sum(int row, int i) const { return sums[row][i]; }
    };
    constexpr int AHEAD = 2;  // lines that a register tile prefetches, a little at each step

    // One panel of A times a group of B's.
    struct Strip {
        const Word* a;
        int words;
        const Word* b;
        const Sum* earlier;  // the sums over the k before, or null
        Sum* to;
        i64 to_stride;
        const void* const* upcoming;  // AHEAD lines for each NR columns
    };

    // The microkernel. Every sum starts at zero and runs through k in order, in whichever tile it falls.
    template <int ROWS, int VECTORS> TW_INLINE void multiply_tile(const Strip& strip, int col) {
        const Sum* const earlier = strip.earlier;
        Sum* const to = strip.to + col;
        const i64 stride = strip.to_stride;
        const auto prefetch_row = [&](i64 row) __attribute__((always_inline)) {
            for (int i = 0; i < VECTORS * LANES; i += 16) __builtin_prefetch(to + row * stride + i, 1);
            __builtin_prefetch(to + row * stride + VECTORS * LANES - 1, 1);
        };
        Tile<ROWS, VECTORS> tile([](int) { return Vector{}; });
        for (int row = 0; row < ROWS; ++row) prefetch_row(row);
        constexpr int UNROLL = VECTORS > 1 && STEP_WORDS < 4 ? 4 : STEP_WORDS;
        // `a(row, word)` points into A, for so many words from `first`.
        const auto add_words = [&](auto a, i64 first, i64 words) __attribute__((always_inline)) {
            const Word* const b = strip.b + col + b_offset(0, first, 0);
            const auto add = [&](u64 word) __attribute__((always_inline)) {
                const Word* const b_step = b + b_offset(0, word, 0);
                tile.add([&](int row) { return a(row, word); }, [&](int i, int j) { return b_step + b_offset(i * LANES, j, 0); });
            };
            i64 word = 0;
            #pragma clang loop unroll(disable)
            for (; word + UNROLL <= words; word += UNROLL) {
                for (int i = 0; i < AHEAD; ++i) __builtin_prefetch((const Word*)strip.upcoming[i] + first + word, 0, 2);
                #pragma clang loop unroll(full)
                for (int i = 0; i < UNROLL; i += STEP_WORDS) add(word + i);
            }
            #pragma clang loop unroll(disable)
            for (; UNROLL > STEP_WORDS && word < words; word += STEP_WORDS) add(word);
        };
        add_words([a = strip.a](int row, u64 word) { return a + a_offset(0, word, 0) + a_offset(row, 0, 0); }, 0, strip.words);
        tile.finish();
        const auto write = [&](auto total) __attribute__((always_inline)) {
            #pragma clang loop unroll(full)
            for (int row = 0; row < ROWS; ++row) {
                for (int i = 0; i < VECTORS; ++i) store(to + row * stride + i * LANES, total(row, i));
            }
        };
        if (earlier) write([&](int row, int i) { return tile.sum(row, i) + load(earlier + sums_offset(col + i * LANES, row, 0)); });
        else write([&](int row, int i) { return tile.sum(row, i); });
    }

    template <int ROWS> __attribute__((noinline)) void multiply_rows(Strip strip, int cols) {
        for (; cols > NR - LANES; cols -= NR) {
            multiply_tile<ROWS, NR / LANES>(strip, 0);
            strip.b += b_offset(0, 0, 1);
            strip.to += NR;
            strip.upcoming += AHEAD;
            if (strip.earlier) strip.earlier += NR;
        }
        #pragma clang loop unroll(disable)
        for (int col = 0; col < cols; col += LANES) multiply_tile<ROWS, 1>(strip, col);
    }

    TW_INLINE void multiply_strip(const Strip& strip, int rows, int cols) {
        if (rows <= 2) return multiply_rows<2>(strip, cols);
        if (rows <= 4) return multiply_rows<4>(strip, cols);
        multiply_rows<MR>(strip, cols);
    }
    // Lists what a strip prefetches: the next panel of A and, toward the last rows, the next group of B.
    struct Lookahead {
        const BLines next_group;
        i64 line, end;  // those of its lines that are still to come
        const void* lines[AHEAD * B_GROUP / NR + A_LINES];

        // The next group starts at (k, col). There is none where `depth` is not positive.
        TW_INLINE Lookahead(const View& view, i64 col, int cols, i64 k, int depth)
        : next_group(view, col, cols), line(k), end(k + depth) {}

        // `line_of_a(i)` is where the next panel of A comes from. Slots that are left over get `at_hand`.
        template <typename LineOfA> TW_INLINE const void* const* list(int rows_left, int cols, LineOfA line_of_a, const void* at_hand) {
            const int slots = AHEAD * ceil_div(cols, NR);
            const bool is_due = rows_left / MR * (slots - A_LINES) <= 2 * (end - line);
            int slot = 0;
            #pragma clang loop unroll(disable) vectorize(disable)
            for (; rows_left > MR && slot < A_LINES; ++slot) lines[slot] = line_of_a(slot);
            #pragma clang loop unroll(disable) vectorize(disable)
            for (; slot < slots; ++slot) lines[slot] = is_due && line < end ? next_group.address(line++) : at_hand;
            return lines;
        }
    };
    // At most M rows and N columns of one product of the batch.
    struct Piece { i64 batch, row, col, rows, cols; };

    // The columns fall into bands, and each band into strips of MR rows. Blocks take equal runs of strips.
    struct Scheduler {
        i64 band_cols, bands, band_strips, strip, end;

        TW_INLINE Scheduler(i64 batches, i64 m, i64 n, i64 band_cols, i64 block, i64 blocks)
        : band_cols(band_cols), bands(ceil_div(n, band_cols)), band_strips(ceil_div(m, MR)) {
            const i64 strips = batches * bands * band_strips, share = strips / blocks, spare = strips % blocks;
            strip = block * share + smaller(block, spare);
            end = strip + share + (block < spare);
        }

        // Gives this block's next piece, which may reach past the edges of out.
        TW_INLINE bool next(Piece& piece) {
            if (strip >= end) return false;
            const i64 band = strip / band_strips, first = strip % band_strips, taken = smaller(end - strip, band_strips - first);
            piece = {band / bands, first * MR, band % bands * band_cols, taken * MR, band_cols};
            strip += taken;
            return true;
        }
    };
    void multiply_piece(const View& view, const Finisher& finisher, i64 batch, i64 first_row, int rows, i64 first_col, int cols, Word* scratch) {
        Word *const a_panels = scratch, *const b_panels = scratch + B_START;
        const int groups = HALVES * ceil_div(cols, B_GROUP);
        const auto first_of = [&](int group) { return group % HALVES * view.n + first_col + group / HALVES * B_GROUP; };
        const auto cols_of = [&](int group) -> int { return smaller(B_GROUP, cols - group / HALVES * B_GROUP); };
        for (i64 k = 0; k == 0 || k < view.k; k += DEPTH) {
            const int depth = smaller(DEPTH, view.k - k);
            const ALines a_lines(view, k, depth);
            for (int group = 0; group < groups; ++group) {
                const int group_cols = cols_of(group), next = group + 1 < groups ? group + 1 : 0;
                const bool is_last = k + DEPTH >= view.k && group % HALVES == HALVES - 1;
                pack_b(view, first_of(group), group_cols, k, depth, b_panels);
                const Output output(view, first_of(group - group % HALVES), is_last ? group_cols : 0);
                const i64 next_k = next ? k : k + DEPTH;
                Lookahead lookahead(view, first_of(next), cols_of(next), next_k, smaller(DEPTH, view.k - next_k));
                for (int row = 0; row < rows; row += MR) {
                    const int panel_rows = smaller(MR, rows - row);
                    // What is used only once goes to the same place each time, and stays in the cache.
                    Word* const a_panel = a_panels + a_offset(0, 0, groups > 1 ? row / MR : 0);
                    if (group == 0) pack_a(a_lines, first_row + row, panel_rows, depth, a_panel);
                    const auto line_of_a = [&](int i) -> const void* {
                        if (group == 0) return a_lines.address(first_row + smaller(row + MR + i, rows - 1));
                        return a_panel + a_offset(0, 0, 1) + i * (a_offset(0, 0, 1) / A_LINES);
                    };
                    const void* const* upcoming = lookahead.list(rows - row, group_cols, line_of_a, a_panel);
                    Sum* const sums = scratch + SUMS_START + (view.k > DEPTH || HALVES > 1 ? sums_offset(0, row, group) : 0);
                    Strip strip = {a_panel, words_in(depth), b_panels, k ? sums : nullptr, sums, sums_offset(0, 1, 0), upcoming};
                    const bool goes_to_out = is_last && finisher.is_plain() && panel_rows == MR && group_cols % LANES == 0;
                    if (goes_to_out) {
                        strip.to = output.row(first_row + row);
                        strip.to_stride = view.out_stride;
                    }
                    multiply_strip(strip, panel_rows, group_cols);
                    if (is_last && !goes_to_out) output.finish(finisher, sums, batch, first_row + row, panel_rows);
                }
            }
        }
    }
}  // namespace

struct Arguments {
    long long m;
    long long n;
    long long k;
    long long batches;
    const In* a;
    long long a_stride;
    long long a_stride_batch;
    const In* b0;
    long long b0_stride;
    long long b0_stride_k;
    long long b0_stride_batch;
    long long b0_end;
    const In* b1;
    long long b1_stride;
    long long b1_stride_k;
    long long b1_stride_batch;
    long long b1_end;
    const In* b2;
    long long b2_stride;
    long long b2_stride_k;
    long long b2_stride_batch;
    long long b2_end;
    Out* out;
    long long out_stride;
    long long out_stride_batch;
    long long band_cols;
    long long blocks;
    float alpha;
    float beta;
    int activation;
    int bias_is_f32;
    const void* bias;
    long long bias_stride_batch;
    int bias_stride_row;
    int bias_stride_col;

    TW_INLINE void run(i64 block, Word* scratch) const {
        const Epilogue epilogue = {
            alpha, beta,
            activation, bias_is_f32, bias, bias_stride_batch, bias_stride_row, bias_stride_col,
        };
        const Finisher finisher = {epilogue};
        Scheduler scheduler(batches, m, n, band_cols, block, blocks);
        for (Piece piece; scheduler.next(piece);) {
            const i64 batch = piece.batch;
            const Parts<3> b = {{
                {b0 + batch * b0_stride_batch, b0_stride, b0_stride_k, 0, b0_end},
                {b1 + batch * b1_stride_batch, b1_stride, b1_stride_k, b0_end, b1_end},
                {b2 + batch * b2_stride_batch, b2_stride, b2_stride_k, b1_end, b2_end},
            }};
            const View view = {m, n, k, a + batch * a_stride_batch, b, out + batch * out_stride_batch, a_stride, out_stride};
            const int rows = smaller(piece.rows, view.m - piece.row), cols = smaller(piece.cols, view.n - piece.col);
            multiply_piece(view, finisher, batch, piece.row, rows, piece.col, cols, scratch);
        }
    }
};

extern "C" void gemm_packed_f32_f32_rrr_1026x1024x256_6x16_192(const Arguments* arguments, i64 block, void* scratch) {
    arguments->run(block, (Word*)scratch);
}
