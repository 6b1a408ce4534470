/* The CPU back end: oneDNN for matrix products and convolutions, and vectorised loops on OpenMP threads for
 * the rest. */
#pragma once

#include "runtime/device/device.h"

extern const pt_backend pt_cpu_backend;

int pt_cpu_most_threads(void); /* that OpenMP would give the calling thread */
pt_phrase pt_cpu_model(void);
pt_phrase pt_cpu_instruction_sets(void); /* those that matter to the kernels: "AVX2, FMA" */
pt_phrase pt_cpu_library_version(void);  /* "oneDNN 2.6.3" */
const char *pt_cpu_library_target(void); /* the instructions that it uses here */
