// How many threads a call on the CPU may use: as few as the machine, the container or the program asks for.

static int least_count(int count, int64_t limit) {
    return limit > 0 && (!count || limit < count) ? (int)smaller(limit, INT32_MAX) : count;
}

// The least quota of a control group and of the groups above it, in CPUs. In a container, the mount is the group.
static int group_quota(const char* mount, char* group, const char* first, const char* second) {
    int least = 0;
    for (char* slash = group; slash;) {
        char path[4200], text[128];
        snprintf(path, sizeof path, "%s%.4000s/%s", mount, group, first);
        const size_t length = read_start(path, text, sizeof text / 2);
        snprintf(path, sizeof path, "%s%.4000s/%s", mount, group, second ? second : first);
        if (second) read_start(path, text + length, sizeof text / 2);
        char* rest;
        const int64_t quota = strtoll(text, &rest, 10), period = strtoll(rest, NULL, 10);
        if (quota > 0 && period > 0) least = least_count(least, (quota - 1) / period + 1);
        if ((slash = strrchr(group, '/'))) *slash = 0;
    }
    return least;
}

static int cpu_quota;  // 0 for no limit

static void read_cpu_quota(void) {
    char text[8192];
    read_start("/proc/self/cgroup", text, sizeof text);
    for (char *line = text, *next; *line; line = next) {
        next = cut_at(line, '\n');
        char *controllers = cut_at(line, ':'), *group = cut_at(controllers, ':');
        if (!*controllers) cpu_quota = least_count(cpu_quota, group_quota("/sys/fs/cgroup", group, "cpu.max", NULL));
        for (char* later; *controllers; controllers = later) {
            later = cut_at(controllers, ',');
            if (strcmp(controllers, "cpu")) continue;
            cpu_quota = least_count(cpu_quota,
                                    group_quota("/sys/fs/cgroup/cpu", group, "cpu.cfs_quota_us", "cpu.cfs_period_us"));
        }
    }
}

static tw_status thread_count(const Settings* settings, int* count) {
    if (*settings->threads) {
        int64_t chosen;
        if (read_integers(settings->threads, &chosen, 1) != 1 || chosen < 1 || chosen > MOST_THREADS)
            return invalid("TILEWRIGHT_NUM_THREADS must be from 1 to %d, not '%.60s'", MOST_THREADS, settings->threads);
        *count = (int)chosen;
        return TW_OK;
    }
    unsigned long cpus[128] = {0};
    const long bytes = syscall(SYS_sched_getaffinity, 0, sizeof cpus, cpus);
    *count = 0;
    for (long i = 0; i < bytes / (long)sizeof *cpus; ++i) *count += __builtin_popcountl(cpus[i]);
    const char* omp = getenv("OMP_NUM_THREADS");
    *count = (int)larger(least_count(least_count(*count, cpu_quota), omp ? strtoll(omp, NULL, 10) : 0), 1);
    return TW_OK;
}
