// The GPU compilers' builtins, for the host. This stands before the kernel's own source.
#define EMULATOR_INLINE static inline __attribute__((always_inline, nodebug))

namespace emulator {

template <class To, class From>
EMULATOR_INLINE To bits_as(From value) { return __builtin_bit_cast(To, value); }

template <int a_bytes, int b_bytes, int d_bytes, class A, class B, class D>
EMULATOR_INLINE D multiply(const MatrixInstruction& instruction, A a, B b, D d) {
    static_assert(sizeof(A) == a_bytes && sizeof(B) == b_bytes && sizeof(D) == d_bytes, "operands of the wrong size");
    tw_emulator_multiply(&instruction, &a, &b, &d);
    return d;
}

template <class T, int count>
struct Registers {
    T item[count];
};

template <class T>
EMULATOR_INLINE T shuffle(T value, int source_lane) {
    return bits_as<T>(tw_emulator_exchange(bits_as<Word>(value), source_lane));
}

EMULATOR_INLINE int lane_of(int wave_size) {
    const Index thread = tw_emulator_thread_index(), size = tw_emulator_block_size();
    return (thread.x + size.x * (thread.y + size.y * thread.z)) % wave_size;
}

EMULATOR_INLINE Word byte_of(Word low, Word high, Word index) { return (index < 4 ? low : high) >> index % 4 * 8 & 255; }
EMULATOR_INLINE Word f16_bits(float x) { return bits_as<unsigned short>(_Float16(x)); }
EMULATOR_INLINE float f16_value(unsigned short bits) { return bits_as<_Float16>(bits); }

EMULATOR_INLINE Word bf16_bits(float x) {
    const Word bits = bits_as<Word>(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

EMULATOR_INLINE float bf16_value(unsigned short bits) { return bits_as<float>(Word(bits) << 16); }

// PTX's fma on two 16-bit floats. It is rounded to f32 first, which only an inexact result could tell.
template <auto value, auto bits>
static Word fused_pairs(Word a, Word b, Word c) {
    const auto half = [=](int shift) { return bits(double(value(a >> shift)) * value(b >> shift) + value(c >> shift)); };
    return half(16) << 16 | half(0);
}

// PTX's lop3: each bit of the result is that of the table which the three inputs' bits number, a's the highest.
EMULATOR_INLINE Word logic(Word a, Word b, Word c, Word table) {
    const auto of_c = [=](int row) { return (table >> row & 1 ? ~c : 0) | (table >> row & 2 ? c : 0); };
    return (~a & ((~b & of_c(0)) | (b & of_c(2)))) | (a & ((~b & of_c(4)) | (b & of_c(6))));
}

// The hardware's approximate exp2 and reciprocal flush subnormal inputs and results.
EMULATOR_INLINE float flushed(float x) { return __builtin_fabsf(x) < 0x1p-126f ? x * 0.0f : x; }
EMULATOR_INLINE float exp2(float x) { return flushed(__builtin_exp2f(x)); }
EMULATOR_INLINE float reciprocal(float x) { return flushed(1.0f / flushed(x)); }

// The product is exact in a double. What the sum then loses says on which side of it the exact result lies.
EMULATOR_INLINE float fused_toward_zero(float a, float b, float c) {
    const double product = double(a) * b, sum = product + c;
    const double lost = __builtin_fabs(product) > __builtin_fabs(c) ? product - sum + c : c - sum + product;
    const float nearest = sum;
    const bool overshot = __builtin_fabs(nearest) > __builtin_fabs(sum) || (nearest == sum && lost * sum < 0);
    return bits_as<float>(bits_as<Word>(nearest) - overshot);
}

// A kernel's parameters lie one after another, each at a multiple of its alignment.
struct ArgumentReader {
    const Byte* bytes;
    Address offset;

    template <class T>
    constexpr Address advance() {
        offset = (offset + alignof(T) - 1) / alignof(T) * alignof(T) + sizeof(T);
        return offset - sizeof(T);
    }
    template <class T>
    T next() { return *reinterpret_cast<const T*>(bytes + advance<T>()); }
};

template <auto kernel>
struct Entry;

template <class... Parameters, void (*kernel)(Parameters...)>
struct Entry<kernel> {
    struct Call {  // braces around a constructor's arguments fix their order
        Call(Parameters... arguments) { [[clang::noinline]] kernel(arguments...); }
    };
    static void run(const Byte* bytes) {
        ArgumentReader reader{bytes, 0};
        Call{reader.next<Parameters>()...};
    }
    static constexpr Address argument_bytes() {
        ArgumentReader reader{nullptr, 0};
        (reader.advance<Parameters>(), ...);
        return reader.offset;
    }
};

}  // namespace emulator

#pragma GCC visibility push(hidden)
extern "C" {
extern const emulator::Byte __ehdr_start[], _etext[];
extern __attribute__((weak)) const emulator::Byte __start_tw_shared[], __stop_tw_shared[];

// The compiler's checks of array indices and divisors call these.
__attribute__((noinline))
void __ubsan_handle_out_of_bounds(void*, long index) { tw_emulator_bad_index(index, __builtin_return_address(0)); }
__attribute__((noinline))
void __ubsan_handle_divrem_overflow() { tw_emulator_bad_division(__builtin_return_address(0)); }
}
#pragma GCC visibility pop

#if defined(EMULATE_HIP)

#define amdgpu_flat_work_group_size(...)
#define amdgpu_waves_per_eu(...)
#define __builtin_amdgcn_workitem_id_x() tw_emulator_thread_index().x
#define __builtin_amdgcn_workitem_id_y() tw_emulator_thread_index().y
#define __builtin_amdgcn_workitem_id_z() tw_emulator_thread_index().z
#define __builtin_amdgcn_workgroup_id_x() tw_emulator_block_index().x
#define __builtin_amdgcn_workgroup_id_y() tw_emulator_block_index().y
#define __builtin_amdgcn_workgroup_id_z() tw_emulator_block_index().z
#define __builtin_amdgcn_s_barrier tw_emulator_block_barrier
#define __builtin_amdgcn_wave_barrier tw_emulator_wave_barrier
#define __builtin_amdgcn_fence(...) void()
#define __builtin_amdgcn_sched_barrier(...) void()
#define __builtin_amdgcn_sched_group_barrier(...) void()
#define __builtin_amdgcn_s_setprio(...) void()
#define address_space(...)
#define __builtin_amdgcn_exp2f emulator::exp2
#define __builtin_amdgcn_rcpf emulator::reciprocal

// Only loads to LDS need a wait here. They are CDNA's, whose vmcnt stands in bits 0 to 3, 14 and 15.
EMULATOR_INLINE void __builtin_amdgcn_s_waitcnt(int counts) {
    const int loads = counts % 16 + (counts >> 14 & 3) * 16;
    if (loads < 63) tw_emulator_wait_for_copies(loads);
}

EMULATOR_INLINE int __builtin_amdgcn_readfirstlane(int value) { return emulator::shuffle(value, -1); }
EMULATOR_INLINE int __builtin_amdgcn_ds_bpermute(int address, int value) {
    return emulator::shuffle(value, address >> 2 & 63);
}

// RDNA2's V_DOT2_F32_F16 and V_DOT4_I32_I8, which each lane runs alone.
template <class Pair>
EMULATOR_INLINE float __builtin_amdgcn_fdot2(Pair a, Pair b, float sum, bool clamps)
    __attribute__((enable_if(!clamps, "clamping is not emulated"))) {
    return emulator::flushed(double(a[0]) * double(b[0]) + double(a[1]) * double(b[1]) + emulator::flushed(sum));
}
EMULATOR_INLINE int __builtin_amdgcn_sdot4(int a, int b, unsigned sum, bool clamps)
    __attribute__((enable_if(!clamps, "clamping is not emulated"))) {
    for (int shift = 0; shift < 32; shift += 8) sum += (signed char)(a >> shift) * (signed char)(b >> shift);
    return sum;
}

EMULATOR_INLINE unsigned __builtin_amdgcn_perm(unsigned high, unsigned low, unsigned selectors) {
    unsigned result = 0;
    for (int shift = 0; shift < 32; shift += 8) {
        const unsigned selector = selectors >> shift & 255;
        const unsigned sign = emulator::byte_of(low, high, selector % 4 * 2 + 1) >> 7;
        const unsigned special = selector > 12 || (selector < 12 && sign) ? 255 : 0;
        result |= (selector < 8 ? emulator::byte_of(low, high, selector) : special) << shift;
    }
    return result;
}

namespace emulator {

struct BufferResource {
    const Byte* base;
    Word range;
};

typedef Word TwoWords __attribute__((ext_vector_type(2)));
typedef Word FourWords __attribute__((ext_vector_type(4)));

// Each 32-bit word past the range reads as zero. The scalar offset takes no part in that check.
template <class T>
EMULATOR_INLINE T load_buffer(BufferResource buffer, Word offset, Word scalar_offset, int) {
    const Byte* from = buffer.base + scalar_offset + offset;
    if (offset + sizeof(T) <= buffer.range) return *reinterpret_cast<const T*>(from);
    T value = {};
    if (sizeof(T) > 4 && offset < buffer.range) __builtin_memcpy(&value, from, (buffer.range - offset) / 4 * 4);
    return value;
}

}  // namespace emulator

EMULATOR_INLINE emulator::BufferResource __builtin_amdgcn_make_buffer_rsrc(void* base, short stride, long range, int)
    __attribute__((enable_if(stride == 0, "only raw buffers are emulated"))) {
    return {static_cast<const emulator::Byte*>(base), emulator::Word(range)};
}
#define __builtin_amdgcn_raw_buffer_load_b8 emulator::load_buffer<unsigned char>
#define __builtin_amdgcn_raw_buffer_load_b16 emulator::load_buffer<unsigned short>
#define __builtin_amdgcn_raw_buffer_load_b32 emulator::load_buffer<unsigned>
#define __builtin_amdgcn_raw_buffer_load_b64 emulator::load_buffer<emulator::TwoWords>
#define __builtin_amdgcn_raw_buffer_load_b128 emulator::load_buffer<emulator::FourWords>

// The lanes' bytes land side by side from the first lane's address, and only at a wait. Words past the range are zeros.
// Each load is a group of its own. Loads to registers count in vmcnt too, so on a GPU it lands no later than here.
EMULATOR_INLINE void __builtin_amdgcn_raw_ptr_buffer_load_lds(
    emulator::BufferResource buffer, void* to, int bytes, unsigned offset, unsigned scalar_offset, int immediate, int)
    __attribute__((enable_if((bytes == 4 || bytes == 16) && !immediate, "only 4 and 16 bytes, with no immediate"))) {
    const unsigned first = emulator::shuffle(tw_emulator_shared_address(to), -1);
    const unsigned inside = offset < buffer.range ? (buffer.range - offset) / 4 * 4 : 0;
    const int loaded = inside < unsigned(bytes) ? inside : bytes;
    tw_emulator_copy_async(first + emulator::lane_of(64) * bytes, buffer.base + scalar_offset + offset, bytes, loaded);
    tw_emulator_commit_copies();
}

template <class Column>
EMULATOR_INLINE Column __builtin_amdgcn_ds_read_tr16_b64_v4i16(Column* from) {
    Column column;
    tw_emulator_load_transposed(&column, tw_emulator_shared_address(from));
    return column;
}

#else

#define __global__
#define __device__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define threadIdx tw_emulator_thread_index()
#define blockIdx tw_emulator_block_index()
#define blockDim tw_emulator_block_size()
#define gridDim tw_emulator_grid_size()
#define __syncthreads tw_emulator_block_barrier
#define __syncwarp(...) tw_emulator_wave_barrier()
#define __cvta_generic_to_shared tw_emulator_shared_address
#define fabsf __builtin_fabsf
#define fabs __builtin_fabs
#define fma __builtin_fma
#define fmaf __builtin_fmaf
#define memcpy __builtin_memcpy
#define rint __builtin_rint
#define rintf __builtin_rintf

template <class T>
EMULATOR_INLINE T atomicAdd(T* target, T value) { return __atomic_fetch_add(target, value, __ATOMIC_RELAXED); }
EMULATOR_INLINE unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned long>(a) * b >> 32; }

EMULATOR_INLINE unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
    unsigned result = 0;
    for (int i = 0; i < 4; ++i) result |= emulator::byte_of(low, high, selectors >> 4 * i & 7) << 8 * i;
    return result;
}

template <class T>
EMULATOR_INLINE T __shfl_sync(unsigned, T value, int lane) { return emulator::shuffle(value, lane & 31); }
template <class T>
EMULATOR_INLINE T __shfl_xor_sync(unsigned, T value, int mask) {
    return emulator::shuffle(value, emulator::lane_of(32) ^ mask);
}

#endif

// A kernel's only variables with static storage are its shared memory.
#pragma clang section bss = "tw_shared"
