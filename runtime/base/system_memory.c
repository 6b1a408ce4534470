#include "runtime/base/system_memory.h"

#include "runtime/base/control_groups.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

/* Leaves `file` after its next line that starts with `field`, and the rest of that line in `*rest`. */
static bool find_line(FILE *file, const char *field, pt_phrase *rest) {
    for (pt_phrase line; file && fgets(line.text, sizeof line.text, file);)
        if (strncmp(line.text, field, strlen(field)) == 0) {
            *rest = pt_phrase_of("%s", line.text + strlen(field));
            return true;
        }
    return false;
}

/* The number after `field`, on the first such line after the one that starts with `section`; else -1. */
static int64_t number_in_section(const char *path, const char *section, const char *field) {
    FILE *file = fopen(path, "re");
    pt_phrase rest = {""};
    bool is_found = (!section || find_line(file, section, &rest)) && find_line(file, field, &rest);
    if (file)
        fclose(file);
    char *end;
    int64_t number = strtoll(rest.text, &end, 10);
    return !is_found || end == rest.text ? -1 : strstr(end, "kB") ? number * PT_KIB : number;
}

static int64_t number_in(const char *folder, const char *name, const char *field) {
    return number_in_section(pt_phrase_of("%s/%s", folder, name).text, NULL, field);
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

pt_memory_usage pt_system_memory(void) {
    int64_t total = number_in("/proc", "meminfo", "MemTotal:"),
            free = number_in("/proc", "meminfo", "MemAvailable:");
    pt_memory_usage usage = {.total_bytes = total < 0 ? INT64_MAX : total,
                             .free_bytes = free < 0 ? INT64_MAX : free,
                             .own_bytes = number_in("/proc/self", "status", "VmRSS:")};
    pt_control_groups_visit("memory", keep_within_group, &usage);
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur <= INT64_MAX)
        usage.most_for_one =
            pt_max((int64_t)limit.rlim_cur - number_in("/proc/self", "status", "VmSize:"), 1);
    return usage;
}

/* getrusage would count the launcher's peak too, since it outlives exec. */
int64_t pt_system_peak_resident_bytes(void) {
    return pt_max(number_in("/proc/self", "status", "VmHWM:"), 0);
}

int64_t pt_system_resident_bytes_at(const void *address) {
    pt_phrase start = pt_phrase_of("%08" PRIxPTR "-", (uintptr_t)address);
    return pt_max(number_in_section("/proc/self/smaps", start.text, "Rss:"), 0);
}
