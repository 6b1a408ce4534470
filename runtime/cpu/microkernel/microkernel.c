#include "runtime/cpu/microkernel/microkernel.h"

#include "runtime/cpu/dnn.h"

pt_microkernel *pt_microkernel_find(void) {
#if defined(__x86_64__)
    if (pt_dnn_has_avx512())
        return pt_microkernel_avx512;
    if ((dnnl_get_effective_cpu_isa() & dnnl_cpu_isa_avx2) == dnnl_cpu_isa_avx2)
        return pt_microkernel_avx2;
#endif
    return NULL;
}
