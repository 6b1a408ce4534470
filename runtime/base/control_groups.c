#include "runtime/base/control_groups.h"

#include "runtime/base/text.h"

#include <stdio.h>
#include <string.h>

/* Lines are "ID:CONTROLLERS:PATH", with no controllers under version 2. */
void pt_control_groups_visit(const char *controller, pt_group_visitor *visit, void *context) {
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
