#include "runtime/device/sensors.h"

#include "runtime/base/ticker.h"

#include <math.h>
#include <pthread.h>

const char *const pt_sensor_names[] = {"utilisation",      "memory_used_bytes", "sm_clock_mhz",
                                       "memory_clock_mhz", "power_watts",       "temperature_celsius"};
const char *const pt_throttle_reason_names[] = {"power_cap", "thermal", "power_brake", "hardware_slowdown",
                                                "sync_boost"};

struct pt_sensors {
    const pt_platform *platform;
    void *state; /* the platform's */
    pt_ticker *ticker;
    pthread_mutex_t lock;
    pt_gpu_reading latest;
};

static pt_gpu_reading unknown(void) {
    pt_gpu_reading reading = {0};
    for (int sensor = 0; sensor < PT_SENSOR_COUNT; sensor++)
        reading.values[sensor] = NAN;
    return reading;
}

static void read_again(void *context) {
    pt_sensors *sensors = context;
    pt_gpu_reading reading = unknown();
    sensors->platform->read_sensors(sensors->state, &reading);
    pthread_mutex_lock(&sensors->lock);
    sensors->latest = reading;
    pthread_mutex_unlock(&sensors->lock);
}

pt_status pt_sensors_open(pt_sensors **sensors, const pt_platform *platform, const pt_gpu *gpu) {
    if (!platform)
        return PT_OK;
    PT_NEW(*sensors, 1);
    **sensors = (pt_sensors){platform, platform->open_sensors(gpu), .lock = PTHREAD_MUTEX_INITIALIZER};
    if (!(*sensors)->state) {
        pt_sensors_close(sensors);
        return PT_OK;
    }
    read_again(*sensors);
    return pt_ticker_start(&(*sensors)->ticker, read_again, *sensors);
}

void pt_sensors_close(pt_sensors **sensors) {
    if (*sensors && (*sensors)->state) {
        pt_ticker_stop(&(*sensors)->ticker);
        (*sensors)->platform->close_sensors((*sensors)->state);
    }
    free(*sensors);
    *sensors = NULL;
}

pt_gpu_reading pt_sensors_latest(pt_sensors *sensors) {
    if (!sensors)
        return unknown();
    pthread_mutex_lock(&sensors->lock);
    pt_gpu_reading reading = sensors->latest;
    pthread_mutex_unlock(&sensors->lock);
    return reading;
}

void pt_gpu_tally_add(pt_gpu_tally *tally, const pt_gpu_reading *reading) {
    for (int sensor = 0; sensor < PT_SENSOR_COUNT; sensor++)
        if (!isnan(reading->values[sensor])) {
            tally->sums[sensor] += reading->values[sensor];
            tally->counts[sensor]++;
        }
    tally->throttled_count += reading->throttle_reasons != 0;
    tally->throttle_reasons |= reading->throttle_reasons;
}

double pt_gpu_tally_mean(const pt_gpu_tally *tally, pt_sensor sensor) {
    return tally->counts[sensor] > 0 ? tally->sums[sensor] / (double)tally->counts[sensor] : NAN;
}

pt_phrase pt_throttle_reasons_text(unsigned reasons) {
    pt_phrase text = {""};
    for (int reason = 0; reason < PT_THROTTLE_REASONS; reason++)
        if (reasons >> reason & 1)
            pt_phrase_append(&text, "%s%s", text.text[0] ? ", " : "", pt_throttle_reason_names[reason]);
    return text;
}
