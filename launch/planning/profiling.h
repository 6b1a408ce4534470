/* Measures what a session's model costs on its workers and their links. */
#pragma once

#include "launch/train/session.h"

/* Every worker calls it, with its device open, and all get the same machine. It leaves the device's memory
 * and peaks as it found them. */
pt_status pt_profile_workers(pt_session *session);
/* For a plan: this process's device stands for all, and the links are a guess. */
pt_status pt_profile_alone(pt_session *session);

/* Opens the session's machine, with each worker's host. */
pt_status pt_profiling_begin(pt_session *session);
