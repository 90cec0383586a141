// The instructions that a whole wave runs together on matrices. Lane maps come with each instruction.
namespace emulator {

constexpr int max_operand_items = 32 * 64;

static float from_bits(Word bits) { return __builtin_bit_cast(float, bits); }

static float decode_e4m3(Byte bits, int bias) {
    const int exponent = bits >> 3 & 15, mantissa = bits & 7;
    const int steps = exponent ? (8 + mantissa) << (exponent - 1) : mantissa;  // of the smallest subnormal
    return float(steps) / float(4 << bias) * (bits & 0x80 ? -1.0f : 1.0f);
}

template <Format format>
static float decode(const void* fragment, int item, bool flushes) {
    const float nan = __builtin_nanf("");
    if (format == f32_format) return static_cast<const float*>(fragment)[item];
    if (format == tf32_format) return from_bits(static_cast<const Word*>(fragment)[item] & ~0x1fffu);  // cut, not rounded
    if (format == i8_format) return static_cast<const signed char*>(fragment)[item];
    if (format == f16_format || format == bf16_format) {
        unsigned short bits = static_cast<const unsigned short*>(fragment)[item];
        if (flushes && !(bits & (format == f16_format ? 0x7c00 : 0x7f80))) bits &= 0x8000;
        return format == f16_format ? float(__builtin_bit_cast(_Float16, bits)) : from_bits(Word(bits) << 16);
    }
    const Byte bits = static_cast<const Byte*>(fragment)[item];
    if (format == f8e4m3_format) return (bits & 0x7f) == 0x7f ? nan : decode_e4m3(bits, 7);
    return bits == 0x80 ? nan : decode_e4m3(bits, 8);
}

// Collects A or B from the lanes. Where an element stands in several lanes, all must hold the same bits.
template <Format format>
static void gather(Lane* wave, const void* Lane::*operand, int items, const short* places, int size, float* matrix) {
    const bool flushes = wave->instruction->flushes_subnormals;
    for (Word i = 0; i < launch->wave_size; ++i) {
        const bool is_copy = int(i) * items >= size;
        for (int item = 0; item < items; ++item) {
            const float value = decode<format>(wave[i].*operand, item, flushes);
            float& element = matrix[*places++];
            if (is_copy && __builtin_bit_cast(Word, element) != __builtin_bit_cast(Word, value)) {
                lane = wave + i;
                fail(unequal_copies, 0, item, lane->caller);
            }
            element = value;
        }
    }
}

template <int n>
static void multiply_rows(const float* a, const float* b, float* product, int m, int k) {
    typedef float Row __attribute__((ext_vector_type(n), aligned(4)));
    for (int i = 0; i < m; i += 2) {
        Row upper = 0, lower = 0;
        for (int step = 0; step < k; ++step) {
            const Row b_row = reinterpret_cast<const Row*>(b)[step];
            upper = __builtin_elementwise_fma(Row(a[i * k + step]), b_row, upper);
            lower = __builtin_elementwise_fma(Row(a[(i + 1) * k + step]), b_row, lower);
        }
        reinterpret_cast<Row*>(product)[i] = upper;
        reinterpret_cast<Row*>(product)[i + 1] = lower;
    }
}

// One instruction's sums of i8 products stay under 2^24, so floats hold them exactly.
template <Format format>
static void multiply_as(Lane* wave) {
    const MatrixInstruction& shape = *wave->instruction;
    alignas(64) static float a[max_operand_items], b[max_operand_items], product[max_operand_items];
    gather<format>(wave, &Lane::a, shape.a_items, shape.a_places, shape.m * shape.k, a);
    gather<format>(wave, &Lane::b, shape.b_items, shape.b_places, shape.k * shape.n, b);
    const auto rows = shape.n == 32 ? multiply_rows<32> : shape.n == 16 ? multiply_rows<16> : multiply_rows<8>;
    rows(a, b, product, shape.m, shape.k);
    const int items = shape.d_items;
    for (Word i = 0; i < launch->wave_size; ++i) {
        const short* places = shape.d_places + i * items;
        void* sums = wave[i].result;
        for (int item = 0; item < items; ++item) {
            if (format == i8_format) static_cast<Word*>(sums)[item] += int(product[places[item]]);
            else static_cast<float*>(sums)[item] += product[places[item]];
        }
    }
}

// No f64 instruction has an element in two lanes. Each product is added to the sum with one rounding.
static void multiply_f64(Lane* wave) {
    const MatrixInstruction& shape = *wave->instruction;
    static double a[max_operand_items], b[max_operand_items];
    for (Word i = 0; i < launch->wave_size; ++i) {
        for (int item = 0; item < shape.a_items; ++item)
            a[shape.a_places[i * shape.a_items + item]] = static_cast<const double*>(wave[i].a)[item];
        for (int item = 0; item < shape.b_items; ++item)
            b[shape.b_places[i * shape.b_items + item]] = static_cast<const double*>(wave[i].b)[item];
    }
    for (Word i = 0; i < launch->wave_size; ++i) {
        for (int item = 0; item < shape.d_items; ++item) {
            const int place = shape.d_places[i * shape.d_items + item], row = place / shape.n, column = place % shape.n;
            double& sum = static_cast<double*>(wave[i].result)[item];
            for (int k = 0; k < shape.k; ++k) sum = __builtin_fma(a[row * shape.k + k], b[k * shape.n + column], sum);
        }
    }
}

static void multiply(Lane* wave) {
    static constexpr void (*by_format[])(Lane*) = {
        multiply_as<f32_format>, multiply_as<f16_format>,    multiply_as<bf16_format>,
        multiply_as<i8_format>,  multiply_as<f8e4m3_format>, multiply_as<f8e4m3fnuz_format>,
        multiply_as<tf32_format>, multiply_f64};
    by_format[wave->instruction->format](wave);
}

// ldmatrix, for matrices of 8x8 16-bit elements. Lane 8i + r names row r of matrix i, and lane l receives elements
// 2(l % 4) and the next of row l / 4; of column l / 4 when transposed.
static void load_matrices(Lane* wave, int count, bool transposed) {
    for (int matrix = 0; matrix < count; ++matrix) {
        const unsigned short* rows[8];
        for (int row = 0; row < 8; ++row) {
            lane = wave + 8 * matrix + row;
            rows[row] = reinterpret_cast<unsigned short*>(shared_pointer(lane->value));
            check_alignment(lane->value, 16, lane->caller);
            check_off_stack(Address(rows[row]), 16, false, lane->caller);
        }
        for (int l = 0; l < 32; ++l) {
            const auto element = [&](int along) -> Word { return transposed ? rows[along][l / 4] : rows[l / 4][along]; };
            static_cast<Word*>(wave[l].result)[matrix] = element(l % 4 * 2) | element(l % 4 * 2 + 1) << 16;
        }
    }
}

// ds_read_b64_tr_b16. Each lane reads four 16-bit elements. Within a group of 16, lane l then receives element l % 4 of
// lanes l / 4, l / 4 + 4, l / 4 + 8 and l / 4 + 12.
static void load_transposed(Lane* wave) {
    for (int source = 0; source < 64; ++source) {
        lane = wave + source;
        const auto* elements = reinterpret_cast<const unsigned short*>(shared_pointer(lane->value));
        check_alignment(lane->value, 8, lane->caller);
        check_off_stack(Address(elements), 8, false, lane->caller);
        Lane* receivers = wave + source / 16 * 16 + source % 4 * 4;
        for (int i = 0; i < 4; ++i) static_cast<unsigned short*>(receivers[i].result)[source % 16 / 4] = elements[i];
    }
}

}  // namespace emulator
