/* How the runtime's calls find a stream on which they queue nothing. */
#ifndef SIMULATED_STREAMS_H
#define SIMULATED_STREAMS_H

#include "device/queue.h"

/* A stream can be asked about from any device, and without making a context on the current one. */
cudaError_t stream_of_any_device(const char *call, cudaStream_t *stream);

#endif
