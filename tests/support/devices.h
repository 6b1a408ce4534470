/* The device under test. PTRAIN_TEST_DEVICE names its type: cpu, or cuda for a real or a simulated GPU. */
#pragma once

#include "parallel/placement/placement.h"
#include "tests/support/testing.h"

const char *tested_device_type(void);
bool tests_a_gpu(void);
/* A skip, unless PTRAIN_TEST_NEEDS_DEVICE says that the device must be there. */
int status_without_device(void);
/* Ends the program as skipped, with the reason, if this machine has no such device. */
void require_tested_device(void);

pt_device_options tested_device_options(void);
void open_tested_device(pt_world *world, pt_device *device, int threads);
