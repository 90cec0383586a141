// Reads and writes the one-line form of a problem.

enum { OPENING_QUOTE = 1, CLOSING_QUOTE = 2 };  // a word processor's

// A line's words are cut out of a copy, which the problem then points into.
typedef struct {
    char text[4 * LONGEST_LINE + 1];
} LineCopy;

// The ASCII character that stands for one of the few others that a line may have, or 0.
static char plain_character(const unsigned char* at, int* length) {
    *length = at[0] == 0xc2 || at[0] == 0xc3 ? 2 : at[0] >= 0xe1 && at[0] <= 0xe3 ? 3 : 0;
    if (!*length || at[1] >> 6 != 2 || (*length == 3 && at[2] >> 6 != 2)) return 0;
    const int code =
        *length == 2 ? (at[0] & 31) << 6 | (at[1] & 63) : (at[0] & 15) << 12 | (at[1] & 63) << 6 | (at[2] & 63);
    switch (code) {
    case 0xd7: return 'x';
    case 0x2018:
    case 0x201c: return OPENING_QUOTE;
    case 0x2019:
    case 0x201d: return CLOSING_QUOTE;
    case 0x85:
    case 0xa0:
    case 0x1680:
    case 0x2028:
    case 0x2029:
    case 0x202f:
    case 0x205f:
    case 0x3000: return ' ';
    default: return code >= 0x2000 && code <= 0x200a ? ' ' : 0;
    }
}

static tw_status copy_line(const char* line, LineCopy* copy) {
    size_t bytes = 0, characters = 0;
    for (; line[bytes] && bytes < sizeof copy->text; ++bytes) characters += (line[bytes] & 0xc0) != 0x80;
    if (characters > LONGEST_LINE || bytes == sizeof copy->text)
        return invalid("a problem line has at most %d characters", LONGEST_LINE);
    char* to = copy->text;
    for (int length; *line && *line != '#'; line += length) {
        const char plain = plain_character((const unsigned char*)line, &length);
        *to++ = plain ? plain : *line == OPENING_QUOTE || *line == CLOSING_QUOTE ? '?' : *line;
        if (!plain) length = 1;
    }
    *to = 0;
    return TW_OK;
}

// Ends the text at `end`, and gives what follows.
static char* cut(char* end) {
    if (*end) *end++ = 0;
    return end;
}

static char* cut_word(char* at) {
    while (*at && !is_space(*at)) ++at;
    return cut(at);
}

static char* cut_at(char* at, char separator) {
    char* end = strchr(at, separator);
    return end ? cut(end) : at + strlen(at);
}

// A space may follow the comma between two operands.
static char* end_of_bare_value(char* text) {
    for (char* end = text;;) {
        while (*end && !is_space(*end)) ++end;
        char *name = (char*)past_spaces(end), *colon = name;
        while (is_word(*colon)) ++colon;
        if (end == text || end[-1] != ',' || colon == name || *colon != ':') return end;
        end = colon;
    }
}

// Cuts out the value that starts at `*at`, and moves past it.
static char* cut_value(char** at) {
    char *text = *at, *end = NULL;
    if (*text == '"' || *text == '\'' || *text == OPENING_QUOTE)
        end = strchr(text + 1, *text == OPENING_QUOTE ? CLOSING_QUOTE : *text);
    if (end) {
        *at = cut(end);
        *at += **at == ',' || **at == ';';
        return text + 1;
    }
    *at = cut(end_of_bare_value(text));
    for (end = text + strlen(text); end > text && (end[-1] == ',' || end[-1] == ';');) *--end = 0;
    return text;
}

static tw_status new_operand(Statement* given, const char* name, const char* kind, Operand** operand) {
    if (given->operand_count == MOST_OPERANDS) return invalid("a formula has at most %d operands", MOST_OPERANDS);
    *operand = &given->operands[given->operand_count++];
    **operand = (Operand){.name = name, .kind = place_among(kind, OPERAND_KINDS), .align = FULL_ALIGNMENT};
    return (*operand)->kind >= 0 ? TW_OK : not_among("an operand's kind", kind, OPERAND_KINDS);
}

static bool has_only(const char* text, const char* characters) { return !text[strspn(text, characters)]; }

static tw_status read_operand(Statement* given, char* name) {
    char* to = name;
    for (const char* from = name; *from; ++from)
        if (!is_space(*from)) *to++ = *from;
    *to = 0;
    int colons = 0;
    for (const char* at = name; *at; ++at) colons += *at == ':';
    char *kind = cut_at(name, ':'), *held = cut_at(kind, ':'), *strides = cut_at(held, ':'),
         *align = cut_at(strides, ':');
    Operand* operand;
    const char* usage = "an operand is written name:kind:type:strides:align, of which two will do, as in skip:full";
    if (!*name || !*kind || colons > 4 || (colons == 4 && !*align)) return invalid("%s", usage);
    TRY(new_operand(given, name, kind, &operand));
    if (*strides) operand->stride_count = read_integers(strides, operand->strides, MOST_AXES);
    if (!has_only(strides, "0123456789x-") || (*strides && !operand->stride_count) || !has_only(align, "0123456789"))
        return invalid("%s", usage);
    if (*align) read_integers(align, &operand->align, 1);
    operand->is_number = read_real(*held ? held : operand->kind == SCALAR ? "1" : "", &operand->value);
    operand->dtype = held;
    if (operand->is_number && (operand->kind != SCALAR || *strides || *align))
        return invalid("%.60s is a number, which is written %.60s:scalar:%.60s", name, name, *held ? held : "1");
    return TW_OK;
}

static tw_status read_value(const Key* key, const char* text, Value* value) {
    static const char* const EXPECTED[] = {"a whole number", "a number", "0 or 1", "a name", "sizes such as 3x3"};
    static const char* const SWITCHES[] = {"0", "1", "false", "true", "no", "yes", NULL};
    switch (key->type) {
    case INTEGER: value->count = read_integers(text, value->integers, 1) == 1; break;
    case SIZES: value->count = read_integers(text, value->integers, MOST_AXES); break;
    case REAL: value->count = read_real(text, &value->real); break;
    case SWITCH:
        *value = (Value){place_among(text, SWITCHES) >= 0, .integers = {place_among(text, SWITCHES) % 2}};
        break;
    case WORD: *value = (Value){1, .text = text}; break;
    default: return fail(TW_UNSERVED, "the key %s has no C side in this release; use it from Python", key->name);
    }
    return value->count ? TW_OK : invalid("%s must be %s, not '%.60s'", key->name, EXPECTED[key->type], text);
}

static tw_status read_pair(Statement* given, const char* name, char* text) {
    const Key* key = given->operation->keys;
    while (key->name && !spells(name, key->name, "")) ++key;
    if (!key->name) {
        char list[1024];
        Writer writer = writer_on(list, sizeof list);
        for (key = given->operation->keys; key->name; ++key) write_format(&writer, " %s", key->name);
        return invalid("%s has no key '%.60s'; the keys are%s", given->operation->name, name, list);
    }
    if (given->values[key->place].count) return invalid("%s is given twice", key->name);
    TRY(read_value(key, text, &given->values[key->place]));
    for (char* next; key->place == KEY_OPERANDS && *text; text = next) {
        next = cut_at(text, ',');
        if (*text) TRY(read_operand(given, text));
    }
    return TW_OK;
}

static tw_status read_line(const char* line, LineCopy* copy, Problem* problem) {
    TRY(copy_line(line, copy));
    char *name = (char*)past_spaces(copy->text), *at = cut_word(name);
    Statement* given = &problem->given;
    start_statement(given, find_operation(name));
    if (!given->operation)
        return invalid("a problem starts with " OPERATION_NAMES ", not '%.60s'; for example: gemm m=64 n=64 k=64",
                       name);
    while (*(name = (char*)past_spaces(at))) {
        char* end = name;
        while (*end && *end != '=' && !is_space(*end)) ++end;
        if (end == name || *past_spaces(end) != '=') {
            cut_word(name);
            const char* hint = is_given(problem, KEY_EPILOGUE) ? "; a formula with spaces stands in quotes" : "";
            return invalid("expected key=value, not '%.60s'%s", name, hint);
        }
        at = (char*)past_spaces(past_spaces(end) + 1);
        *end = 0;
        TRY(read_pair(given, name, cut_value(&at)));
    }
    for (const Key* key = given->operation->keys; key->name; ++key)
        if (key->is_required && !is_given(problem, key->place))
            return invalid("%s needs %s=", given->operation->name, key->name);
    const Value* count = &given->values[KEY_COUNT];
    if (count->count && (count->integers[0] < 1 || count->integers[0] > MOST_CALLS))
        return invalid("count must be from 1 to %" PRId64, (int64_t)MOST_CALLS);
    return settle(problem);
}

static void write_operand(Writer* writer, const Operand* operand) {
    write_format(writer, "%s:%s", operand->name, OPERAND_KINDS[operand->kind]);
    const bool has_align = operand->align < FULL_ALIGNMENT, has_strides = has_align || operand->stride_count;
    if (operand->is_number || has_strides || (operand->dtype && *operand->dtype)) write_text(writer, ":");
    if (operand->is_number) write_real(writer, operand->value);
    else if (operand->dtype) write_text(writer, operand->dtype);
    if (has_strides) write_text(writer, ":");
    write_integers(writer, operand->strides, operand->stride_count, "x");
    if (has_align) write_format(writer, ":%d", (int)operand->align);
}

// Of a problem that has been settled.
static void write_line(Writer* writer, const Statement* given) {
    write_text(writer, given->operation->name);
    for (const Key* key = given->operation->keys; key->name; ++key) {
        const Value* value = &given->values[key->place];
        const bool is_operands = key->place == KEY_OPERANDS;
        if (is_operands ? !given->operand_count : !value->count || key->place == KEY_COUNT) continue;
        if (key->type == WORD && !is_operands && key->place != KEY_EPILOGUE && !*value->text) continue;
        write_text(writer, " ");
        write_text(writer, key->name);
        write_text(writer, "=");
        if (is_operands) {
            for (int i = 0; i < given->operand_count; ++i) {
                write_text(writer, i ? "," : "");
                write_operand(writer, &given->operands[i]);
            }
        } else if (key->place == KEY_EPILOGUE) {
            write_text(writer, "\"");
            for (const char* at = value->text; *at; ++at) write_bytes(writer, is_space(*at) ? " " : at, 1);
            write_text(writer, "\"");
        } else if (key->type == WORD) {
            write_text(writer, value->text);
        } else if (key->type == REAL) {
            write_real(writer, value->real);
        } else {
            write_integers(writer, value->integers, (int)smaller(value->count, MOST_AXES), "x");
        }
    }
}
