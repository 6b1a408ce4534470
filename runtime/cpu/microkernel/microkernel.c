#include "runtime/cpu/microkernel/microkernel.h"

#include <oneapi/dnnl/dnnl.h>

pt_microkernel *pt_microkernel_find(void) {
#if defined(__x86_64__)
    dnnl_cpu_isa_t found = dnnl_get_effective_cpu_isa();
    if ((found & dnnl_cpu_isa_avx512_core) == dnnl_cpu_isa_avx512_core)
        return pt_microkernel_avx512;
    if ((found & dnnl_cpu_isa_avx2) == dnnl_cpu_isa_avx2)
        return pt_microkernel_avx2;
#endif
    return NULL;
}
