#include "launch/config/install_paths.h"

#include "runtime/base/linux.h"

#include <limits.h>
#include <string.h>

static const char shipped_folder[] = "share/ptrain";

static bool go_up(char *path) {
    char *slash = strrchr(path, '/');
    if (slash)
        *slash = '\0';
    return slash != NULL;
}

pt_path pt_install_path(const char *name) {
    enum { DEEPEST = 2 }; /* below the prefix, as lib/x86_64-linux-gnu is */
    char folder[PATH_MAX];
    pt_path path;
    if (realpath(pt_linux_own_file(), folder) && go_up(folder))
        for (int depth = 1; depth <= DEEPEST && go_up(folder); depth++) {
            snprintf(path.text, sizeof path.text, "%s/%s/%s", folder, shipped_folder, name);
            if (pt_file_exists(path.text))
                return path;
        }
    snprintf(path.text, sizeof path.text, "%s", name);
    return path;
}
