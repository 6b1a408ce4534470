#include "runtime/base/shared_library.h"

#include "runtime/base/text.h"

#include <dlfcn.h>
#include <string.h>

pt_status pt_shared_library_load(const char *soname, const pt_symbol *symbols, int count) {
    void *library = dlopen(soname, RTLD_NOW | RTLD_LOCAL);
    if (!library) { /* toolkits are often installed without telling the loader */
        pt_error_set("%s", dlerror());
        const char *toolkit = getenv("CUDA_HOME");
        library = dlopen(pt_phrase_of("%s/lib64/%s", toolkit ? toolkit : "/usr/local/cuda", soname).text,
                         RTLD_NOW | RTLD_LOCAL);
    }
    if (!library)
        return PT_REFUSED;
    for (int i = 0; i < count; i++) {
        void *function = dlsym(library, symbols[i].name);
        if (!function)
            return PT_REFUSE("%s is too old: it lacks %s", soname, symbols[i].name);
        memcpy(symbols[i].slot, &function, sizeof function);
    }
    return PT_OK;
}
