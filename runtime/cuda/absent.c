/* Stands in for the back end in a build without CUDA. */
#include "runtime/cuda/nvml.h"

void pt_cuda_discover(pt_gpu_list *list) {
    pt_phrase name = pt_nvml_first_gpu_name();
    *list = (pt_gpu_list){.absence = {"this ptrain was built without CUDA"}};
    if (name.text[0])
        pt_phrase_append(&list->absence, " and can't use the %s; scripts/setup --cuda builds one that can",
                         name.text);
}

bool pt_cuda_can_access(int gpu, int peer) {
    return false;
}

const pt_backend *pt_cuda_backend(void) {
    return NULL;
}

pt_phrase pt_cuda_describe_build(void) {
    return (pt_phrase){"no CUDA"};
}

pt_phrase pt_cuda_describe_libraries(void) {
    return (pt_phrase){"none"};
}
