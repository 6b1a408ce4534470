#include "runtime/base/math/statistics.h"

#include <math.h>
#include <stdlib.h>

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static int compare_floats(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

double pt_lower_median(double *values, int count) {
    qsort(values, (size_t)count, sizeof *values, compare_doubles);
    return count > 0 ? values[(count - 1) / 2] : NAN;
}

void pt_floats_sort(float *values, int64_t count) {
    qsort(values, (size_t)count, sizeof *values, compare_floats);
}

double pt_quantile(float *values, int64_t count, double share) {
    pt_floats_sort(values, count);
    double place = share * (double)(count - 1), below = values[(int64_t)floor(place)];
    return below + (place - floor(place)) * (values[(int64_t)ceil(place)] - below);
}
