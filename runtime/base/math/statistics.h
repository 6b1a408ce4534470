/* Order statistics. Each sorts its values. */
#pragma once

#include "runtime/base/basics.h"

double pt_lower_median(double *values, int count); /* NaN of none */
/* Of at least one value. It goes between the two nearest. */
double pt_quantile(float *values, int64_t count, double share);
void pt_floats_sort(float *values, int64_t count); /* rising */
