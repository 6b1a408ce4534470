#include "nvml/sensors.h"

#include "device/identity.h"

static struct sensors healthy(unsigned card) {
    unsigned core = 1800 - 15 * card;
    return (struct sensors){
        .megahertz = {core, core, 2619, 1545},
        .max_megahertz = {1980, 1980, 2619, 1545},
        .milliwatts = 450000 + 5000 * card,
        .limit_milliwatts = 700000 - 5000 * card,
        .celsius = 55 + card,
        .reasons = card % 2 ? nvmlClocksEventReasonNone : nvmlClocksEventReasonApplicationsClocksSetting,
    };
}

static void throttle(struct sensors *sensors, enum throttle_reason reason, unsigned percent) {
    unsigned core = sensors->megahertz[NVML_CLOCK_SM] * percent / 100;
    sensors->megahertz[NVML_CLOCK_GRAPHICS] = sensors->megahertz[NVML_CLOCK_SM] = core;
    sensors->milliwatts = sensors->milliwatts * percent / 100;
    switch (reason) {
    case THROTTLE_POWER:
        sensors->reasons |= nvmlClocksEventReasonSwPowerCap;
        sensors->milliwatts = sensors->limit_milliwatts;
        break;
    case THROTTLE_THERMAL:
        sensors->reasons |= nvmlClocksEventReasonSwThermalSlowdown;
        sensors->celsius = 88;
        break;
    case THROTTLE_HARDWARE:
        sensors->reasons |= nvmlClocksThrottleReasonHwSlowdown | nvmlClocksThrottleReasonHwThermalSlowdown;
        sensors->celsius = 93;
        break;
    case THROTTLE_BRAKE:
        sensors->reasons |= nvmlClocksThrottleReasonHwSlowdown | nvmlClocksThrottleReasonHwPowerBrakeSlowdown;
        break;
    }
}

struct sensors sensors_read(int gpu) {
    struct sensors sensors = healthy((unsigned)simulated_card_number(gpu));
    if (simulated_is_throttled(gpu))
        throttle(&sensors, simulated_settings()->throttle, simulated_settings()->throttle_percent);
    return sensors;
}
