#include "runtime/io/formats/json.h"

#include <float.h>
#include <math.h>

pt_status pt_json_read_number(const json_t *object, const char *key, double lowest, double *number) {
    const json_t *value = pt_json_field(object, key);
    if (value &&
        (!json_is_number(value) || json_number_value(value) < lowest || json_number_value(value) > FLT_MAX))
        return PT_REFUSE("its %s isn't a number from %g up", key, lowest);
    *number = value ? json_number_value(value) : *number;
    return PT_OK;
}

pt_status pt_json_read_count(const json_t *object, const char *key, int64_t lowest, int64_t *count) {
    double number = (double)*count;
    PT_TRY(pt_json_read_number(object, key, (double)lowest, &number));
    if (number != floor(number) || number > INT32_MAX)
        return PT_REFUSE("its %s isn't a whole number below 2^31", key);
    *count = (int64_t)number;
    return PT_OK;
}
