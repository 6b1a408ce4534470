/* Stands in for cudnn.c where the build found no cuDNN. */
#include "runtime/cuda/internal.h"

pt_status pt_cuda_cudnn_open(pt_device *device) {
    return PT_REFUSE(
        "convolutions on a GPU need cuDNN 9, and this ptrain was built without it; run scripts/setup --cuda");
}

void pt_cuda_cudnn_close(pt_device *device) {
}

pt_phrase pt_cuda_cudnn_version(void) {
    return (pt_phrase){"built without cuDNN"};
}

pt_status pt_cuda_convolve(pt_device *device, const pt_convolution *convolution) {
    return pt_cuda_cudnn_open(device);
}

pt_status pt_cuda_convolve_scratch(pt_device *device, const pt_convolution *convolution, int64_t *bytes) {
    return pt_cuda_cudnn_open(device);
}
