// Reads an epilogue's formula, and names the form that a kernel must have compiled in for it.

enum { NUMBER = 'n', NAME = 'v', CALL = 'c', NEGATE = '~', COMPARE = '?', ACTIVATION = 'a' };
enum { ACC = MOST_OPERANDS, GATE, UP };  // after the operands, among the values of a NAME
static const char* const PRODUCT_NAMES[] = {"acc", "gate", "up", NULL};
static const char* const SIGNS[] = {"<=", ">=", "==", "!=", "<", ">", NULL};

// `kind` is one of the above or of + - * /. The arguments are a chain, and a comparison's each have their sign.
typedef struct Part {
    char kind;
    signed char sign, value, height;
    double number;
    struct Part *first, *next;
} Part;

typedef struct {
    const char *text, *at;
    const char* const* names;        // of the operands, ending with NULL
    bool is_pattern;                 // then f and g stand for any activation
    int order[MOST_OPERANDS], used;  // the operands as they first appear
    int product, brackets, count;
    Part* parts;
} FormulaReader;

static Part* fault(FormulaReader* reader, const char* at, const char* reason) {
    invalid("the formula '%.1000s', at column %d: %s", reader->text, (int)(at - reader->text) + 1, reason);
    return NULL;
}

static Part* too_deep(FormulaReader* reader) { return fault(reader, reader->at, "it is nested past the limit"); }

static Part* new_part(FormulaReader* reader, char kind, int value, Part* first) {
    Part* part = &reader->parts[reader->count++];  // each has a character of its own
    *part = (Part){.kind = kind, .sign = -1, .value = (signed char)value, .first = first};
    for (; first; first = first->next) part->height = (signed char)larger(part->height, first->height + 1);
    return part->height > MOST_LEVELS ? too_deep(reader) : part;
}

static bool takes(FormulaReader* reader, const char* token) {
    reader->at = past_spaces(reader->at);
    if (*reader->at != *token || strncmp(reader->at, token, strlen(token))) return false;
    reader->at += strlen(token);
    return true;
}

static int find_name(const char* const* names, const char* start, size_t length) {
    for (int i = 0; names[i]; ++i)
        if (!strncmp(names[i], start, length) && !names[i][length]) return i;
    return -1;
}

static Part* read_comparison(FormulaReader* reader);

static Part* read_function(FormulaReader* reader, const char* name, size_t length) {
    const bool is_any = reader->is_pattern && length == 1;
    const int function = find_name(FUNCTION_NAMES, name, length);
    if (function < 0 && !is_any) return fault(reader, name, "there is no such function");
    if (++reader->brackets > MOST_LEVELS) return too_deep(reader);
    Part *first = NULL, **link = &first;
    int count = 0;
    for (bool more = true; !takes(reader, ")"); more = takes(reader, ","), link = &(*link)->next, ++count) {
        if (!more) return fault(reader, reader->at, "expected , or )");
        if (!(*link = read_comparison(reader))) return NULL;
    }
    --reader->brackets;
    if (is_any) return new_part(reader, ACTIVATION, *name == 'g', first);
    if (count != FUNCTION_ARITIES[function]) return fault(reader, name, "it takes another number of arguments");
    return new_part(reader, CALL, function, first);
}

static Part* read_name(FormulaReader* reader) {
    const char* name = reader->at;
    while (is_word(*reader->at)) ++reader->at;
    const size_t length = (size_t)(reader->at - name);
    if (takes(reader, "(")) return read_function(reader, name, length);
    const int product = find_name(PRODUCT_NAMES, name, length), operand = find_name(reader->names, name, length);
    if (product >= 0) {
        if (reader->product && (reader->product == ACC) != (product == 0))
            return fault(reader, name, "a formula uses either acc, or gate and up");
        return new_part(reader, NAME, reader->product = ACC + product, NULL);
    }
    if (operand < 0) return fault(reader, name, "this name is not among the operands");
    int place = 0;
    while (place < reader->used && reader->order[place] != operand) ++place;
    if (place == reader->used) reader->order[reader->used++] = operand;
    return new_part(reader, NAME, place, NULL);
}

// As Python writes one: 0x10, 0o20 and 0b1 are numbers too, and 016 is none.
static Part* read_number(FormulaReader* reader) {
    const char *start = reader->at, *end;
    const char prefix = *start == '0' ? lower(start[1]) : 0;
    const int base = prefix == 'x' ? 16 : prefix == 'o' ? 8 : prefix == 'b' ? 2 : 0;
    double value = 0;
    if (base) {
        const char *digits = "0123456789abcdef", *digit;
        for (end = start + 2; (digit = memchr(digits, lower(end[*end == '_']), (size_t)base)); end += 1 + (*end == '_'))
            value = value * base + (double)(digit - digits);
        if (end == start + 2) end = NULL;
    } else if ((end = read_decimal(start, &value)) == past_digits(start) && *start == '0' && value != 0) {
        end = NULL;
    }
    if (!end || is_word(*end)) return fault(reader, start, "this is not a number");
    if (!(value < F32_OVERFLOW)) return fault(reader, start, "this number does not fit f32");
    reader->at = end;
    Part* part = new_part(reader, NUMBER, 0, NULL);
    part->number = value;
    return part;
}

static Part* read_factor(FormulaReader* reader) {
    char signs[MOST_LEVELS];
    int count = 0;
    while (takes(reader, "-") || takes(reader, "+")) {
        if (count == MOST_LEVELS) return too_deep(reader);
        signs[count++] = reader->at[-1];
    }
    Part* part;
    if (takes(reader, "(")) {
        if (++reader->brackets > MOST_LEVELS) return too_deep(reader);
        if ((part = read_comparison(reader)) && !takes(reader, ")")) return fault(reader, reader->at, "expected )");
        --reader->brackets;
    } else if (is_digit(*reader->at) || *reader->at == '.') {
        part = read_number(reader);
    } else {
        part = is_word(*reader->at) ? read_name(reader) : fault(reader, reader->at, "expected a name, a number or (");
    }
    while (part && count) {
        if (signs[--count] == '-') part = new_part(reader, NEGATE, 0, part);
        else if (++part->height > MOST_LEVELS) return too_deep(reader);
    }
    return part;
}

static Part* read_chain(FormulaReader* reader, const char* sign, const char* other, Part* (*read)(FormulaReader*)) {
    Part* left = read(reader);
    while (left && (takes(reader, sign) || takes(reader, other))) {
        const char kind = reader->at[-1];
        left = (left->next = read(reader)) ? new_part(reader, kind, 0, left) : NULL;
    }
    return left;
}

static Part* read_product(FormulaReader* reader) { return read_chain(reader, "*", "/", read_factor); }
static Part* read_sum(FormulaReader* reader) { return read_chain(reader, "+", "-", read_product); }

static Part* read_comparison(FormulaReader* reader) {
    Part *first = read_sum(reader), *last = first;
    while (last) {
        int sign = 0;
        while (SIGNS[sign] && !takes(reader, SIGNS[sign])) ++sign;
        if (!SIGNS[sign]) return last == first ? first : new_part(reader, COMPARE, 0, first);
        if ((last = last->next = read_sum(reader))) last->sign = (signed char)sign;
    }
    return NULL;
}

static Part* read_whole(FormulaReader* reader) {
    Part* tree = read_comparison(reader);
    if (!tree || !*(reader->at = past_spaces(reader->at))) return tree;
    return fault(reader, reader->at, "a formula has only names, numbers, + - * /, comparisons and calls");
}

// Whether the tree is the pattern for some activations f and g, which it then gives.
static bool matches(const Part* pattern, const Part* tree, int activations[2]) {
    if (pattern->kind == ACTIVATION) {
        const int activation = tree->kind == CALL ? place_among(FUNCTION_NAMES[tree->value], ACTIVATIONS) : -1;
        activations[pattern->value] = (int)larger(activation, 0);
        return matches(pattern->first, activation > 0 ? tree->first : tree, activations);
    }
    if (pattern->kind != tree->kind || !pattern->first)
        return pattern->kind == tree->kind && pattern->value == tree->value;
    const Part *left = pattern->first, *right = left->next, *one = tree->first, *other = one->next;
    return (matches(left, one, activations) && matches(right, other, activations)) ||
           (matches(left, other, activations) && matches(right, one, activations));
}

// In the notation of `form_key`, in kinds.py.
static void write_tree(Writer* writer, const Part* part) {
    uint64_t bits;
    memcpy(&bits, &part->number, sizeof bits);
    if (part->sign >= 0) write_text(writer, SIGNS[part->sign]);
    if (part->kind == NUMBER) write_format(writer, "#%016" PRIx64, bits);
    else if (part->kind == NAME && part->value < ACC) write_format(writer, "x%d", part->value);
    else if (part->kind == NAME) write_text(writer, PRODUCT_NAMES[part->value - ACC]);
    else if (part->kind == CALL) write_text(writer, FUNCTION_NAMES[part->value]);
    else write_bytes(writer, &part->kind, 1);
    for (const Part* each = part->first; each; each = each->next) {
        write_text(writer, each == part->first ? "(" : ",");
        write_tree(writer, each);
    }
    if (part->first) write_text(writer, ")");
}

typedef struct {
    int order[MOST_OPERANDS], activations[2];
    bool is_gated, is_plain;
} Formula;

static void write_form(Writer* form, const Part* tree, Formula* formula) {
    for (int i = 0; SHARED_FORMS[i]; ++i) {
        Part parts[32];
        FormulaReader pattern = {.text = SHARED_FORMS[i],
                                 .at = SHARED_FORMS[i],
                                 .is_pattern = true,
                                 .parts = parts,
                                 .names = (const char* const[]){"x0", NULL}};
        int activations[2] = {0, 0};
        if (!matches(read_whole(&pattern), tree, activations)) continue;
        memcpy(formula->activations, activations, sizeof activations);
        formula->is_plain = i == 0;
        write_text(form, SHARED_FORMS[i]);
        return;
    }
    write_tree(form, tree);
}

static tw_status read_formula(const char* text, const char* const* names, Formula* formula, Writer* form) {
    const size_t length = strlen(text);
    if (length > LONGEST_FORMULA)
        return invalid("a formula has at most %d characters, not %zu", LONGEST_FORMULA, length);
    FormulaReader reader = {.text = text, .at = text, .names = names, .parts = malloc((length + 1) * sizeof(Part))};
    if (!reader.parts) return no_memory();
    const Part* tree = read_whole(&reader);
    *formula = (Formula){.is_gated = reader.product > ACC};
    memcpy(formula->order, reader.order, sizeof reader.order);
    if (tree) write_form(form, tree, formula);
    free(reader.parts);
    if (!tree) return TW_INVALID_ARGUMENT;
    for (int operand = 0; names[operand]; ++operand) {
        bool is_used = false;
        for (int i = 0; i < reader.used; ++i) is_used |= reader.order[i] == operand;
        if (!is_used) return invalid("the formula '%s' does not use the operand %.60s", text, names[operand]);
    }
    return TW_OK;
}
