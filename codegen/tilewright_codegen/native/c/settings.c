// The environment variables that steer the runtime, and the log of calls.

extern char** environ;

// Each is "" where it is not set.
typedef struct {
    const char *instance, *disable, *log, *threads, *dependent_launch;
} Settings;

// One pass over the environment costs less than a getenv for each.
static Settings read_settings(void) {
    static const char* const NAMES[] = {"INSTANCE=", "DISABLE=", "LOG=", "NUM_THREADS=", "DEPENDENT_LAUNCH="};
    const char* values[] = {"", "", "", "", ""};
    for (char** entry = environ; entry && *entry; ++entry) {
        if (**entry != 'T' || (*entry)[1] != 'I' || strncmp(*entry, "TILEWRIGHT_", strlen("TILEWRIGHT_"))) continue;
        const char* rest = *entry + strlen("TILEWRIGHT_");
        for (int i = 0; i < COUNT(NAMES); ++i)
            if (*rest == *NAMES[i] && !strncmp(rest, NAMES[i], strlen(NAMES[i]))) values[i] = rest + strlen(NAMES[i]);
    }
    return (Settings){values[0], values[1], values[2], values[3], values[4]};
}

static bool is_disabled(const tw_library* library, const Instance* instance, const char* patterns) {
    while (*patterns) {
        char pattern[1024];
        Writer writer = writer_on(pattern, sizeof pattern);
        const size_t length = strcspn(patterns, " \t\r\n,;");
        write_bytes(&writer, patterns, length);
        if (!fnmatch(pattern, text_of(library, instance->name), FNM_NOESCAPE)) return true;
        if (!fnmatch(pattern, text_of(library, instance->family), FNM_NOESCAPE)) return true;
        patterns += length + (patterns[length] != 0);
    }
    return false;
}

// Gives the length of as much of a file's start as fits, or 0. A zero follows it.
static size_t read_start(const char* path, char* text, size_t size) {
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    const ssize_t length = file < 0 ? 0 : read(file, text, size - 1);
    if (file >= 0) close(file);
    text[larger(length, 0)] = 0;
    return (size_t)larger(length, 0);
}

// Whether problem lines would damage a file that has some content.
static bool is_other_file(const char* path) {
    static const char* const NEVER_LOGS[] = {
        ".json", ".jsonl", ".trials", ".yaml", ".yml", ".toml", ".csv", ".tsv", ".py",  ".ipynb", ".sh",
        ".md",   ".svg",   ".cmake",  ".c",    ".h",   ".cpp",  ".hpp", ".cu",  ".hip", NULL,
    };
    char start[4096];
    const size_t length = read_start(path, start, sizeof start);
    const char *suffix = strrchr(path, '.'), *at = start;
    while (is_word(*at)) ++at;
    if (at > start && *at == ' ' && is_word(at[1])) {
        for (++at; is_word(*at);) ++at;
        if (*at == '=' && is_digit(at[1])) return false;
    }
    return strlen(start) < length || !strncmp(start, "{\"version\"", 10) ||
           (suffix && place_among(suffix, NEVER_LOGS) >= 0);
}

// `line` ends with a line break. A log that cannot be written stops no call.
static void log_call(const char* setting, const char* line) {
    static const char* const SWITCHES[] = {"0", "1", "false", "true", "no", "yes", "off", "on", NULL};
    const int chosen = place_among(setting, SWITCHES);
    if (chosen >= 0) {
        if (chosen % 2) (void)!write(STDERR_FILENO, line, strlen(line));
        return;
    }
    char path[4096], last = '\n';
    const char* home = strncmp(setting, "~/", 2) ? NULL : getenv("HOME");
    if (snprintf(path, sizeof path, "%s%s", home ? home : "", setting + (home != NULL)) >= (int)sizeof path) return;
    const int file = open(path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    if (file < 0) return;
    const off_t size = lseek(file, 0, SEEK_END);
    if (size <= 0 || !is_other_file(path)) {
        if (size > 0 && pread(file, &last, 1, size - 1) == 1 && last != '\n') (void)!write(file, "\n", 1);
        (void)!write(file, line, strlen(line));
    }
    close(file);
}
