/* report.html: one page, with no script and no need of a network, made from what lies in a run's or a
 * benchmark's folder. */
#pragma once

#include "runtime/io/file.h"

#define PT_REPORT_NAME "report.html"
#define PT_PROFILE_NAME "machine.json" /* beside a benchmark's */
/* The summary so far, or a benchmark's document, with `name`, `state`, `layers` and each `timeline`. */
#define PT_DETAILS_NAME "details.json"

pt_status pt_report_write(const char *folder);
