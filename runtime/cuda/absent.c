/* Stands in for the back end in a build without CUDA. */
#include "runtime/cuda/nvml.h"

void pt_gpu_survey_take(pt_gpu_survey *survey) {
    pt_phrase name = pt_nvml_first_gpu_name();
    *survey = (pt_gpu_survey){.absence = {"this ptrain was built without CUDA"}};
    if (name.text[0])
        pt_phrase_append(&survey->absence, " and can't use the %s; scripts/setup --cuda builds one that can",
                         name.text);
}

bool pt_gpu_can_access(int gpu, int peer) {
    return false;
}

const pt_backend *pt_gpu_backend(void) {
    return NULL;
}

pt_phrase pt_gpu_build_description(void) {
    return (pt_phrase){"no CUDA"};
}

pt_phrase pt_gpu_library_versions(void) {
    return (pt_phrase){"none"};
}
