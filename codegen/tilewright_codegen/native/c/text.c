// Reads and writes words and numbers as Python does, whatever the program's locale.

static bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r') || (c >= '\x1c' && c <= '\x1f'); }
static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static char lower(char c) { return c >= 'A' && c <= 'Z' ? (char)(c + 'a' - 'A') : c; }
static bool is_word(char c) { return is_digit(c) || c == '_' || (lower(c) >= 'a' && lower(c) <= 'z'); }

// Whether `text` is `word` in any letter case, once the characters in `ignored` are left out of it.
static bool spells(const char* text, const char* word, const char* ignored) {
    for (;; ++text) {
        if (*text && *ignored && strchr(ignored, *text)) continue;
        if (lower(*text) != *word++) return false;
        if (!*text) return true;
    }
}

// The place of `text` among words that end with NULL, or -1.
static int place_among(const char* text, const char* const* words) {
    for (int i = 0; words[i]; ++i)
        if (spells(text, words[i], "")) return i;
    return -1;
}

// Text in a buffer of a fixed size. `length` also counts what did not fit.
typedef struct {
    char* text;
    size_t size, length;
} Writer;

static Writer writer_on(char* text, size_t size) {
    if (size) *text = 0;
    return (Writer){text, size, 0};
}

static void write_bytes(Writer* writer, const char* bytes, size_t count) {
    if (writer->length < writer->size) {
        const size_t room = writer->size - writer->length - 1, taken = count < room ? count : room;
        memcpy(writer->text + writer->length, bytes, taken);
        writer->text[writer->length + taken] = 0;
    }
    writer->length += count;
}

static void write_text(Writer* writer, const char* text) { write_bytes(writer, text, strlen(text)); }

PRINTS(2) static void write_format(Writer* writer, const char* format, ...) {
    const size_t room = writer->length < writer->size ? writer->size - writer->length : 0;
    va_list values;
    va_start(values, format);
    writer->length += (size_t)vsnprintf(room ? writer->text + writer->length : NULL, room, format, values);
    va_end(values);
}

static void write_integer(Writer* writer, int64_t value) {
    char digits[20], *at = digits + sizeof digits;
    uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value;
    do *--at = (char)('0' + rest % 10);
    while (rest /= 10);
    if (value < 0) *--at = '-';
    write_bytes(writer, at, (size_t)(digits + sizeof digits - at));
}

static void write_integers(Writer* writer, const int64_t* values, int count, const char* between) {
    for (int i = 0; i < count; ++i) {
        if (i) write_text(writer, between);
        write_integer(writer, values[i]);
    }
}

static void write_real(Writer* writer, double value) {
    char text[32];
    const locale_t callers = uselocale(c_locale);
    for (int digits = 15; digits <= 17; ++digits) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtod(text, NULL) == value) break;
    }
    uselocale(callers);
    write_text(writer, text);
}

// Past every limit, and small enough that a few can be added.
#define HUGE_COUNT ((int64_t)1 << 60)

static int64_t capped(int64_t value) { return larger(smaller(value, HUGE_COUNT), -HUGE_COUNT); }

static int64_t times(int64_t a, int64_t b) {
    int64_t product;
    if (__builtin_mul_overflow(a, b, &product)) return (a < 0) == (b < 0) ? HUGE_COUNT : -HUGE_COUNT;
    return capped(product);
}

static const char* past_spaces(const char* at) {
    while (is_space(*at)) ++at;
    return at;
}

// An underscore may stand between two digits.
static const char* past_digits(const char* at) {
    while (is_digit(*at)) at += at[1] == '_' && is_digit(at[2]) ? 2 : 1;
    return at;
}

// Reads sizes such as 3x3. Gives how many there are, of which the first `most` are kept, or 0 for other text.
static int read_integers(const char* at, int64_t* values, int most) {
    for (int count = 1;; ++count, ++at) {
        at = past_spaces(at);
        const int sign = *at == '-' ? -1 : 1;
        at += *at == '-' || *at == '+';
        if (!is_digit(*at)) return 0;
        int64_t value = 0;
        for (const char* end = past_digits(at); at < end; ++at)
            if (*at != '_') value = times(value, 10) + (*at - '0');
        if (count <= most) values[count - 1] = sign * capped(value);
        at = past_spaces(at);
        if (lower(*at) != 'x') return *at ? 0 : count;
    }
}

// Reads a decimal number with no sign, of a line or a formula. Gives its end, or NULL if there is none.
static const char* read_decimal(const char* start, double* value) {
    const char* end = past_digits(start);
    if (*end == '.' && (end > start || is_digit(end[1]))) end = past_digits(end + 1);
    if (end == start) return NULL;
    if (lower(*end) == 'e') {
        const char* exponent = end + 1 + (end[1] == '-' || end[1] == '+');
        if (is_digit(*exponent)) end = past_digits(exponent);
    }
    char plain[LONGEST_LINE + 1], *to = plain;
    for (; start < end && to < plain + LONGEST_LINE; ++start)
        if (*start != '_') *to++ = *start;
    *to = 0;
    const locale_t callers = uselocale(c_locale);
    *value = strtod(plain, NULL);
    uselocale(callers);
    return end;
}

static bool read_real(const char* at, double* value) {
    at = past_spaces(at);
    const double sign = *at == '-' ? -1 : 1;
    at += *at == '-' || *at == '+';
    const int special = place_among(at, (const char* const[]){"nan", "inf", "infinity", NULL});
    if (special >= 0) *value = special ? INFINITY : NAN;
    else if (!(at = read_decimal(at, value)) || *past_spaces(at)) return false;
    if (special) *value *= sign;
    return true;
}
