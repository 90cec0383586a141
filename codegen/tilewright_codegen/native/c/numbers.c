// The manifest's operators on Python's numbers. Integers are exact up to 2^126, and go on as reals past that.

typedef __int128 Wide __attribute__((aligned(8)));  // which keeps a remembered number to 32 bytes
typedef struct {
    union {
        Wide integer;
        double real;
    };  // a text is its id
    enum { IS_INTEGER, IS_REAL, IS_TEXT } type;
} Number;

static Number integer(Wide value) { return (Number){.integer = value, .type = IS_INTEGER}; }
static Number real(double value) { return (Number){.real = value, .type = IS_REAL}; }
static bool is_narrow(Wide value) { return value == (int64_t)value && value != INT64_MIN; }
static bool is_true(Number a) { return a.type == IS_REAL ? a.real != 0 : a.integer != 0; }
static Wide magnitude(Wide value) { return value < 0 ? -value : value; }

// This and `floor_divide` spell out what would otherwise need the compiler's support library.
static double as_real(Number a) {
    if (a.type == IS_REAL) return a.real;
    if (is_narrow(a.integer)) return (double)(int64_t)a.integer;
    return (double)(int64_t)(a.integer >> 64) * 0x1p64 + (double)(uint64_t)a.integer;
}

static int64_t as_integer(Number a) {
    if (a.type != IS_REAL && is_narrow(a.integer)) return (int64_t)a.integer;
    const double value = as_real(a);
    return fabs(value) < 0x1p63 ? (int64_t)value : value < 0 ? -INT64_MAX : INT64_MAX;
}

static Wide floor_divide(Wide a, Wide b) {
    Wide quotient = 0;
    if (is_narrow(a) && is_narrow(b)) {
        quotient = (int64_t)a / (int64_t)b;
    } else {
        for (int bit = 126; bit >= 0; --bit)
            if ((magnitude(a) - quotient * magnitude(b)) >> bit >= magnitude(b)) quotient += (Wide)1 << bit;
        if ((a < 0) != (b < 0)) quotient = -quotient;
    }
    return quotient - ((a < 0) != (b < 0) && quotient * b != a);
}

static double real_remainder(double a, double b) {
    const double rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static double real_floor_divide(double a, double b) { return round((a - real_remainder(a, b)) / b); }

static Number on_reals(uint32_t operation, double a, double b) {
    switch (operation) {
    case OP_ADD: return real(a + b);
    case OP_SUB: return real(a - b);
    case OP_MUL: return real(a * b);
    case OP_DIV: return b != 0 ? real(a / b) : integer(0);
    case OP_FLOOR_DIV: return b != 0 ? real(real_floor_divide(a, b)) : integer(0);
    case OP_CEIL_DIV: return b != 0 ? real(-real_floor_divide(-a, b)) : integer(0);
    case OP_MOD: return b != 0 ? real(real_remainder(a, b)) : integer(0);
    case OP_POW: return real(pow(a, b));
    case OP_ABS: return real(fabs(a));
    case OP_FLOOR: return fabs(a) < 0x1p63 ? integer((int64_t)floor(a)) : real(a);
    case OP_BIT_LENGTH: return integer(fabs(a) >= 1 && isfinite(a) ? ilogb(a) + 1 : 0);
    case OP_FLOAT_BITS: {
        int64_t bits;
        memcpy(&bits, &a, sizeof bits);
        return integer(bits);
    }
    case OP_LT: return integer(a < b);
    case OP_LE: return integer(a <= b);
    case OP_EQ: return integer(a == b);
    case OP_NE: return integer(a != b);
    default: return integer(1);  // the gcd of numbers too large to be exact
    }
}

// Returns false where the result is not an integer, or might be too large for one.
static bool on_integers(uint32_t operation, Wide a, Wide b, Wide* result) {
    const Wide most = (Wide)1 << 125;
    switch (operation) {
    case OP_ADD: *result = a + b; return magnitude(*result) < most;
    case OP_SUB: *result = a - b; return magnitude(*result) < most;
    case OP_MUL:
        if (!(is_narrow(a) && is_narrow(b)) && fabs(as_real(integer(a)) * as_real(integer(b))) > 0x1p124) return false;
        *result = a * b;
        return magnitude(*result) < most;
    case OP_FLOOR_DIV: *result = b ? floor_divide(a, b) : 0; return true;
    case OP_CEIL_DIV: *result = b ? -floor_divide(-a, b) : 0; return true;
    case OP_MOD: *result = b ? a - floor_divide(a, b) * b : 0; return true;
    case OP_POW:
        if (b < 0 || b > 124) return false;
        for (*result = 1; b > 0; --b)
            if (!on_integers(OP_MUL, *result, a, result)) return false;
        return true;
    case OP_GCD:
        for (Wide rest; b; a = b, b = rest) rest = a - floor_divide(a, b) * b;
        *result = magnitude(a);
        return true;
    case OP_ABS: *result = magnitude(a); return true;
    case OP_FLOOR: *result = a; return true;
    case OP_BIT_LENGTH:
        for (*result = 0, a = magnitude(a); a; a >>= 1) ++*result;
        return true;
    case OP_LT: *result = a < b; return true;
    case OP_LE: *result = a <= b; return true;
    case OP_EQ: *result = a == b; return true;
    case OP_NE: *result = a != b; return true;
    default: return false;
    }
}

static bool is_less(const Number* a, const Number* b) {
    return a->type == IS_REAL || b->type == IS_REAL ? as_real(*a) < as_real(*b) : a->integer < b->integer;
}

// These two move a number member by member. Copying the struct at once would wait for the stores that made it.
static void copy(Number* to, const Number* from) { to->integer = from->integer, to->type = from->type; }
static void keep(Number* to, Number from) { copy(to, &from); }

static void apply(uint32_t operation, const Number* a, const Number* b, Number* result) {
    result->type = IS_INTEGER;
    if (a->type == IS_REAL || b->type == IS_REAL || !on_integers(operation, a->integer, b->integer, &result->integer))
        keep(result, on_reals(operation, as_real(*a), as_real(*b)));
}
