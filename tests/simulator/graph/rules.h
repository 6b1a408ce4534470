/* The calls that a capture in progress forbids. A breach invalidates every capture that it offends. */
#ifndef SIMULATED_RULES_H
#define SIMULATED_RULES_H

#include "device/queue.h"

/* Before work, an event's record or a wait goes to a stream. */
cudaError_t simulated_check_work(const char *call, cudaStream_t stream);
/* Before the host queries a stream or waits for it. */
cudaError_t simulated_check_stream_query(const char *call, cudaStream_t stream);
cudaError_t check_device_query(const char *call, int gpu);
/* Before what CUDA calls "potentially unsafe": the capture modes decide. */
cudaError_t simulated_check_unsafe(const char *call);

/* Whether the stream is the default one, and would have to wait for a stream that is capturing. */
bool depends_on_a_capture(cudaStream_t stream);
/* Sets this thread's mode and returns the one before. */
enum cudaStreamCaptureMode exchange_thread_mode(enum cudaStreamCaptureMode mode);

#endif
