/* report.html: one page, with no script and no need of a network, made from what lies in a run's or a
 * benchmark's folder. */
#pragma once

#include "launch/report/run_paths.h"

/* It shows the weights of that step's checkpoint, unless the run has finished. */
pt_status pt_report_write(const char *folder, int64_t saved_step);
pt_status pt_report_read_details(const char *folder,
                                 struct json_t **details); /* drop them even if it fails */
