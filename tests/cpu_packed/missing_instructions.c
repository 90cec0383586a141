// Carries out AMX's instructions and VDPBF16PS in a handler of SIGILL, so that real binaries run on a CPU without them.
// Encodings, faults and arithmetic follow Intel's Software Developer's Manual, volume 2. It shares nothing with the kernels.
#define _GNU_SOURCE
#include <cpuid.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <ucontext.h>
#include <xmmintrin.h>

enum { TILES = 8, MOST_ROWS = 16, MOST_BYTES = 64, LANES = 16 };
enum { NEAREST_WITHOUT_SUBNORMALS = 0x9fc0 };  // an MXCSR with DAZ and FTZ, which is how these instructions add

typedef struct { uint8_t palette, start_row, reserved[14]; uint16_t bytes[16]; uint8_t rows[16]; } Configuration;
typedef union { int8_t i8[64]; uint16_t bf16[32]; int32_t i32[16]; float f32[16]; } Row;

// Each thread has its own, and starts with none configured.
static __thread Configuration configuration;
static __thread Row tiles[TILES][MOST_ROWS];

static const char* fault;  // why real hardware would have stopped
static long products, configured_threads;
static struct sigaction earlier;

static bool require(bool holds, const char* rule) {
    if (!holds) fault = rule;
    return holds;
}

static void configure(const Configuration* given) {
    Configuration wanted = {0};
    if (given && given->palette) {
        wanted = *given;
        bool is_valid = wanted.palette == 1 && !memcmp(wanted.reserved, (uint8_t[14]){0}, 14);
        for (int i = 0; i < 16; ++i) {
            is_valid &= wanted.bytes[i] <= (i < TILES ? MOST_BYTES : 0) && wanted.rows[i] <= (i < TILES ? MOST_ROWS : 0);
            is_valid &= !wanted.bytes[i] == !wanted.rows[i];
        }
        if (!require(is_valid, "#GP: LDTILECFG refuses this configuration")) return;
    }
    __atomic_add_fetch(&configured_threads, wanted.palette - configuration.palette, __ATOMIC_RELAXED);
    configuration = wanted;
    memset(tiles, 0, sizeof tiles);
}

static bool is_usable(int tile) {
    const bool is_configured = configuration.palette && tile < TILES && configuration.rows[tile];
    return require(is_configured && configuration.bytes[tile] % 4 == 0, "#UD: the tile is not configured");
}

static void move_tile(int tile, char* address, int64_t stride, bool stores) {
    if (!is_usable(tile) || !require(configuration.start_row < configuration.rows[tile], "#UD: start_row")) return;
    if (!stores) memset(tiles[tile][configuration.start_row].i8, 0, (MOST_ROWS - configuration.start_row) * sizeof(Row));
    for (int row = configuration.start_row; row < configuration.rows[tile]; ++row) {
        char *inside = (char*)&tiles[tile][row], *outside = address + row * stride;
        memcpy(stores ? outside : inside, stores ? inside : outside, configuration.bytes[tile]);
    }
    configuration.start_row = 0;
}

static float widened(uint16_t bits) { return (union { uint32_t bits; float value; }){(uint32_t)bits << 16}.value; }

static void multiply_tiles(int sums, int a, int b, bool is_bf16) {
    if (!is_usable(sums) || !is_usable(a) || !is_usable(b)) return;
    const Configuration* shape = &configuration;
    const bool match = shape->bytes[sums] == shape->bytes[b] && shape->rows[sums] == shape->rows[a] &&
                       shape->bytes[a] / 4 == shape->rows[b];
    if (!require(sums != a && sums != b && a != b, "#UD: a tile is named twice") || !require(match, "#UD: shapes")) return;
    for (int m = 0; m < shape->rows[sums]; ++m) {
        const Row* left = &tiles[a][m];
        float halves[2 * LANES] = {0};  // the even and the odd products are summed apart
        int32_t quarters[4 * LANES] = {0};
        for (int k = 0; k < shape->rows[b]; ++k) {
            const Row* right = &tiles[b][k];
            for (int n = 0; is_bf16 && n < LANES; ++n) {
                for (int i = 0; i < 2; ++i)
                    halves[2 * n + i] = __builtin_fmaf(widened(left->bf16[2 * k + i]), widened(right->bf16[2 * n + i]), halves[2 * n + i]);
            }
            for (int n = 0; !is_bf16 && n < LANES; ++n) {
                for (int i = 0; i < 4; ++i) quarters[4 * n + i] += left->i8[4 * k + i] * right->i8[4 * n + i];
            }
        }
        for (int n = 0; n < shape->bytes[sums] / 4; ++n) {
            const int32_t* four = quarters + 4 * n;
            if (is_bf16) tiles[sums][m].f32[n] += halves[2 * n] + halves[2 * n + 1];
            else tiles[sums][m].i32[n] += (uint32_t)(four[0] + four[1] + four[2] + four[3]);
        }
    }
    __atomic_add_fetch(&products, 1, __ATOMIC_RELAXED);
}

// The three-byte VEX prefix, with map 0F38. Gives the instruction's length, or 0 for one that is not AMX's.
static int step_amx(const uint8_t* code, const greg_t* registers) {
    static const int NUMBERED[16] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                     REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    enum { NP, P66, F3, F2 };
    if (code[0] != 0xc4 || (code[1] & 0x1f) != 2 || code[2] & 0x84) return 0;  // W and L are 0
    const int high_reg = ~code[1] >> 4 & 8, high_index = ~code[1] >> 3 & 8, high_base = ~code[1] >> 2 & 8;
    const int vvvv = ~code[2] >> 3 & 15, prefix = code[2] & 3, opcode = code[3];
    const int mod = code[4] >> 6, reg = high_reg | (code[4] >> 3 & 7), rm = code[4] & 7;
    if (mod == 3) {
        if (opcode == 0x5c && prefix == F3) multiply_tiles(reg, high_base | rm, vvvv, true);        // TDPBF16PS
        else if (opcode == 0x5e && prefix == F2) multiply_tiles(reg, high_base | rm, vvvv, false);  // TDPBSSD
        else if (opcode != 0x49 || vvvv || rm) return 0;
        else if (prefix == NP && !reg) configure(NULL);  // TILERELEASE
        else if (prefix != F2) return 0;
        else if (is_usable(reg)) memset(tiles[reg], 0, sizeof tiles[reg]);  // TILEZERO
        return 5;
    }
    if ((opcode != 0x49 && opcode != 0x4b) || vvvv) return 0;
    const bool has_sib = rm == 4;
    const int base = has_sib ? code[5] & 7 : rm, index = high_index | (code[5] >> 3 & 7);
    const bool has_base = mod || base != 5;
    int length = 5 + has_sib;
    int32_t displacement = mod == 1 ? (int8_t)code[length++] : 0;
    if (mod == 2 || !has_base) memcpy(&displacement, code + length, 4), length += 4;
    char* address = (char*)(has_base ? registers[NUMBERED[high_base | base]] : has_sib ? 0 : (greg_t)code + length) + displacement;
    const int64_t scaled = has_sib && index != 4 ? (uint64_t)registers[NUMBERED[index]] << (code[5] >> 6) : 0;
    if (opcode == 0x4b && prefix != NP && has_sib) move_tile(reg, address, scaled, prefix == F3);  // TILELOADD(T1), TILESTORED
    else if (opcode == 0x49 && !reg && prefix == NP) configure((Configuration*)(address + scaled));  // LDTILECFG
    else if (opcode == 0x49 && !reg && prefix == P66) memcpy(address + scaled, &configuration, 64);  // STTILECFG
    else return 0;
    return length;
}

// Where XSAVE keeps the parts of the vector registers: the low 16 bytes, the next 16, the upper 32, and registers 16 to 31.
static struct { int bit; unsigned size, offset; } parts[4] = {{1, 256, 160}, {2}, {6}, {7}};

static void move_vector(uint8_t* saved, int number, Row* row, bool writes) {
    uint64_t* in_use = (uint64_t*)(saved + 512);
    for (int part = number < 16 ? 0 : 3, at = 0; at < 64; at += parts[part++].size / 16) {
        if (!(*in_use >> parts[part].bit & 1)) memset(saved + parts[part].offset, 0, parts[part].size);
        *in_use |= 1u << parts[part].bit;
        uint8_t* bytes = saved + parts[part].offset + number % 16 * (parts[part].size / 16);
        memcpy(writes ? bytes : (uint8_t*)row + at, writes ? (uint8_t*)row + at : bytes, parts[part].size / 16);
    }
}

// EVEX.512.F3.0F38.W0 52 /r, on registers and with no mask.
static int step_dot_product(const uint8_t* code, uint8_t* saved) {
    if (code[0] != 0x62 || (code[1] & 15) != 2 || (code[2] & 0x87) != 6 || (code[3] & 0xf7) != 0x40) return 0;
    if (code[4] != 0x52 || code[5] >> 6 != 3) return 0;
    const int to = (~code[1] & 16) | (~code[1] >> 4 & 8) | (code[5] >> 3 & 7);
    Row sums, a, b;
    move_vector(saved, to, &sums, false);
    move_vector(saved, (~code[3] << 1 & 16) | (~code[2] >> 3 & 15), &a, false);
    move_vector(saved, (~code[1] >> 2 & 24) | (code[5] & 7), &b, false);
    for (int n = 0; n < LANES; ++n) {
        for (int i = 1; i >= 0; --i) sums.f32[n] = __builtin_fmaf(widened(a.bf16[2 * n + i]), widened(b.bf16[2 * n + i]), sums.f32[n]);
    }
    move_vector(saved, to, &sums, true);
    return 6;
}

static void on_illegal_instruction(int number, siginfo_t* info, void* context) {
    mcontext_t* machine = &((ucontext_t*)context)->uc_mcontext;
    _mm_setcsr(NEAREST_WITHOUT_SUBNORMALS);
    for (;;) {
        const uint8_t* code = (const uint8_t*)machine->gregs[REG_RIP];
        const int length = step_amx(code, machine->gregs) ?: step_dot_product(code, (uint8_t*)machine->fpregs);
        if (!length) break;
        machine->gregs[REG_RIP] += length;
    }
    if ((void*)machine->gregs[REG_RIP] == info->si_addr) sigaction(number, &earlier, NULL);  // it is truly illegal
}

void install(void) {
    unsigned unused;
    for (int i = 1; i < 4; ++i) {
        if (!parts[i].size) __cpuid_count(13, parts[i].bit, parts[i].size, parts[i].offset, unused, unused);
    }
    sigaction(SIGILL, &(struct sigaction){.sa_sigaction = on_illegal_instruction, .sa_flags = SA_SIGINFO}, &earlier);
}

void uninstall(void) { sigaction(SIGILL, &earlier, NULL); }
const char* take_fault(void) { return __atomic_exchange_n(&fault, NULL, __ATOMIC_RELAXED); }
long count_products(void) { return products; }
long count_configured_threads(void) { return configured_threads; }

// What another library in the same thread would do.
void load_configuration(const Configuration* from) { __asm__ volatile("ldtilecfg %0" : : "m"(*from)); }
void store_configuration(Configuration* to) { __asm__ volatile("sttilecfg %0" : "=m"(*to)); }
void clear_last_tile(void) { __asm__ volatile("tilezero %tmm7"); }
