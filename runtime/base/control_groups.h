/* The Linux control groups by which containers and Slurm limit this process. */
#pragma once

#include <stdbool.h>

/* `is_unified` tells version 2 from version 1. */
typedef void pt_group_visitor(void *context, const char *folder, bool is_unified);

/* Visits the process's own group for `controller`, and all its parents, whose limits hold too. */
void pt_control_groups_visit(const char *controller, pt_group_visitor *visit, void *context);
