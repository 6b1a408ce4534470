/* A GPU's sensors, read by a thread of their own, since the driver can take milliseconds to answer. */
#pragma once

#include "runtime/device/platform.h"

typedef struct pt_sensors pt_sensors;

extern const char *const pt_sensor_names[PT_SENSOR_COUNT],
    *const pt_throttle_reason_names[PT_THROTTLE_REASONS];

/* `*sensors` stays NULL where there are none, as without a platform. */
pt_status pt_sensors_open(pt_sensors **sensors, const pt_platform *platform, const pt_gpu *gpu);
void pt_sensors_close(pt_sensors **sensors);
pt_gpu_reading pt_sensors_latest(pt_sensors *sensors); /* of NULL, nothing is known */

/* Readings added up, one for each step. */
typedef struct {
    double sums[PT_SENSOR_COUNT];
    int64_t counts[PT_SENSOR_COUNT], throttled_count;
    unsigned throttle_reasons;
} pt_gpu_tally;

void pt_gpu_tally_add(pt_gpu_tally *tally, const pt_gpu_reading *reading);
double pt_gpu_tally_mean(const pt_gpu_tally *tally, pt_sensor sensor); /* or NaN */
pt_phrase pt_throttle_reasons_text(unsigned reasons);                  /* "power_cap, thermal" */
