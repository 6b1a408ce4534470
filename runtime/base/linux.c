#include "runtime/base/linux.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <link.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

/* The first line that starts with `field`, after the one that starts with `section` if there is such. It is
 * on the heap, or NULL. */
static char *find_line(const char *path, const char *section, const char *field) {
    FILE *file = fopen(path, "re");
    char *line = NULL;
    bool is_found = false;
    for (size_t capacity = 0; file && !is_found && getline(&line, &capacity, file) > 0;) {
        is_found = !section && strncmp(line, field, strlen(field)) == 0;
        section = section && strncmp(line, section, strlen(section)) != 0 ? section : NULL;
    }
    if (file)
        fclose(file);
    if (!is_found)
        free(line);
    return is_found ? line : NULL;
}

static pt_phrase text_in(const char *path, const char *section, const char *field) {
    char *line = find_line(path, section, field);
    pt_phrase text = pt_phrase_of("%s", line ? line + strlen(field) : "");
    free(line);
    return text;
}

/* Or -1. */
static int64_t number_of(pt_phrase text) {
    char *end;
    int64_t number = strtoll(text.text, &end, 10);
    return end == text.text ? -1 : strstr(end, "kB") ? number * PT_KIB : number;
}

static int64_t number_in(const char *folder, const char *name, const char *field) {
    return number_of(text_in(pt_phrase_of("%s/%s", folder, name).text, NULL, field));
}

/* The process's control group and its parents, whose limits hold too. Lines are "ID:CONTROLLERS:PATH", with
 * no controllers under version 2. */
static void visit_groups(const char *controller, void (*visit)(void *, const char *, bool), void *context) {
    FILE *groups = fopen("/proc/self/cgroup", "re");
    for (pt_phrase line; groups && fgets(line.text, sizeof line.text, groups);) {
        char *path = line.text;
        strsep(&path, ":");
        const char *controllers = strsep(&path, ":");
        bool is_unified = path && !*controllers;
        if (!is_unified &&
            !(path && strstr(pt_phrase_of(",%s,", controllers).text, pt_phrase_of(",%s,", controller).text)))
            continue;
        for (char *end = path + strcspn(path, "\n"); end; end = strrchr(path, '/')) {
            *end = '\0';
            visit(context, pt_phrase_of("/sys/fs/cgroup/%s%s", is_unified ? "" : controller, path).text,
                  is_unified);
        }
    }
    if (groups)
        fclose(groups);
}

static void keep_within(pt_memory_usage *usage, int64_t limit, int64_t used) {
    if (limit < 0)
        return;
    usage->total_bytes = pt_min(usage->total_bytes, limit);
    usage->free_bytes = pt_min(usage->free_bytes, pt_max(limit - used, 0));
}

/* Files' pages count against a group's limit, but make way. */
static void keep_within_group(void *usage, const char *folder, bool is_unified) {
    int64_t used = number_in(folder, is_unified ? "memory.current" : "memory.usage_in_bytes", "") -
                   number_in(folder, "memory.stat", is_unified ? "inactive_file " : "total_inactive_file ") -
                   number_in(folder, "memory.stat", is_unified ? "active_file " : "total_active_file ");
    keep_within(usage, number_in(folder, is_unified ? "memory.max" : "memory.limit_in_bytes", ""), used);
}

pt_memory_usage pt_linux_memory(void) {
    int64_t total = number_in("/proc", "meminfo", "MemTotal:"),
            free = number_in("/proc", "meminfo", "MemAvailable:");
    pt_memory_usage usage = {.total_bytes = total < 0 ? INT64_MAX : total,
                             .free_bytes = free < 0 ? INT64_MAX : free,
                             .own_bytes = number_in("/proc/self", "status", "VmRSS:")};
    visit_groups("memory", keep_within_group, &usage);
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur <= INT64_MAX)
        usage.most_for_one =
            pt_max((int64_t)limit.rlim_cur - number_in("/proc/self", "status", "VmSize:"), 1);
    return usage;
}

/* getrusage would count the launcher's peak too, since it outlives exec. */
int64_t pt_linux_peak_resident_bytes(void) {
    return pt_max(number_in("/proc/self", "status", "VmHWM:"), 0);
}

int64_t pt_linux_resident_bytes_at(const void *address) {
    pt_phrase start = pt_phrase_of("%08" PRIxPTR "-", (uintptr_t)address);
    return pt_max(number_of(text_in("/proc/self/smaps", start.text, "Rss:")), 0);
}

void pt_linux_advise_pages(void *data, int64_t bytes, bool are_wanted) {
    madvise(data, (size_t)bytes, are_wanted ? MADV_HUGEPAGE : MADV_DONTNEED);
}

char *pt_linux_cpu_field(const char *name) {
    char *line = find_line("/proc/cpuinfo", NULL, name),
         *value = line && strchr(line, ':') ? strdup(pt_text_trim(strchr(line, ':') + 1)) : NULL;
    free(line);
    return value;
}

void pt_linux_affinity(bool cores[PT_MAX_CORES]) {
    cpu_set_t mask;
    bool is_known = sched_getaffinity(0, sizeof mask, &mask) == 0; /* fails on a host of more cores */
    for (int core = 0; core < PT_MAX_CORES; core++)
        cores[core] = !is_known || CPU_ISSET(core, &mask);
}

void pt_linux_core_times(const bool cores[PT_MAX_CORES], double *busy, double *total) {
    enum { IDLE = 3, WAITING_FOR_DISK, COLUMNS = 8 };
    FILE *file = fopen("/proc/stat", "re");
    *busy = *total = 0;
    for (char line[256], *rest; file && fgets(line, sizeof line, file) && strncmp(line, "cpu", 3) == 0;) {
        long core = strtol(line + 3, &rest, 10);
        for (int i = 0; i < COLUMNS && line[3] != ' ' && core < PT_MAX_CORES && cores[core]; i++) {
            double seconds = strtod(rest, &rest) / (double)sysconf(_SC_CLK_TCK);
            *total += seconds;
            *busy += i == IDLE || i == WAITING_FOR_DISK ? 0 : seconds;
        }
    }
    if (file)
        fclose(file);
}

static void keep_within_quota(void *cores, const char *group, bool is_unified) {
    pt_phrase line =
        text_in(pt_phrase_of("%s/%s", group, is_unified ? "cpu.max" : "cpu.cfs_quota_us").text, NULL, "");
    char *rest;
    double quota = strtod(line.text, &rest),
           period = is_unified ? strtod(rest, NULL) : (double)number_in(group, "cpu.cfs_period_us", "");
    if (quota > 0 && period > 0)
        *(double *)cores = fmin(*(double *)cores, quota / period);
}

double pt_linux_core_quota(void) {
    double quota = INFINITY;
    visit_groups("cpu", keep_within_quota, &quota);
    return quota;
}

double pt_linux_run_queue_seconds(void) {
    pt_phrase line = text_in("/proc/thread-self/schedstat", NULL, "");
    const char *second = strchr(line.text, ' ');
    return second ? 1e-9 * strtod(second, NULL) : NAN;
}

/* It is the 20th field after the name. */
int64_t pt_linux_process_start(int64_t process) {
    pt_phrase line = text_in(pt_phrase_of("/proc/%" PRId64 "/stat", process).text, NULL, "");
    const char *field = strrchr(line.text, ')');
    for (int i = 0; i < 20 && field; i++)
        field = strncmp(field, ") Z", 3) == 0 ? NULL : strchr(field + 1, ' ');
    return field ? strtoll(field, NULL, 10) : 0;
}

double pt_linux_process_age(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    double start = (double)pt_linux_process_start(getpid()) / (double)sysconf(_SC_CLK_TCK);
    return start > 0 ? (double)now.tv_sec + 1e-9 * (double)now.tv_nsec - start : NAN;
}

pt_phrase pt_linux_system_id(void) {
    pt_phrase boot = text_in("/proc/sys/kernel/random/boot_id", NULL, ""), space = {""};
    bool is_known = boot.text[0] && readlink("/proc/self/ns/pid", space.text, sizeof space.text - 1) > 0;
    return is_known ? pt_phrase_of("%.36s %.64s", boot.text, space.text) : (pt_phrase){""};
}

pt_phrase pt_linux_process_link(int process, const char *name) {
    return pt_phrase_of("/proc/%d/%s", process, name);
}

const char *pt_linux_own_file(void) {
    static const char program[] = "/proc/self/exe";
    struct link_map *object;
    bool is_known = dladdr1(program, &(Dl_info){0}, (void **)&object, RTLD_DL_LINKMAP);
    return is_known && *object->l_name ? object->l_name : program;
}

/* Open MPI lifts Yama's level 1 itself. */
bool pt_linux_shares_memory(void) {
    char from = 0, to;
    return process_vm_readv(getpid(), &(struct iovec){&to, 1}, 1, &(struct iovec){&from, 1}, 1, 0) == 1 &&
           number_in("/proc/sys/kernel/yama", "ptrace_scope", "") <= 1;
}

void pt_linux_end_with_parent(void) {
    prctl(PR_SET_PDEATHSIG, SIGTERM);
}

void pt_linux_adopt_orphans(void) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
}

int pt_linux_watch_signals(const sigset_t *blocked) {
    return signalfd(-1, blocked, SFD_CLOEXEC);
}

int pt_linux_next_signal(int descriptor) {
    struct signalfd_siginfo signal;
    return read(descriptor, &signal, sizeof signal) > 0 ? (int)signal.ssi_signo : 0;
}

bool pt_linux_lock_byte(int descriptor, short type, int byte, bool waits) {
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    while (fcntl(descriptor, waits ? F_OFD_SETLKW : F_OFD_SETLK, &range) != 0)
        if (errno != EINTR)
            return false;
    return true;
}

static void advise(const void *start, int64_t bytes, int advice) {
    size_t before = (uintptr_t)start % (size_t)sysconf(_SC_PAGESIZE);
    madvise((char *)start - before, before + (size_t)bytes, advice);
}

void pt_linux_evict_pages(const void *start, int64_t bytes) {
    advise(start, bytes, MADV_DONTNEED);
}

void pt_linux_prefetch_pages(const void *start, int64_t bytes) {
    advise(start, bytes, MADV_WILLNEED);
}
