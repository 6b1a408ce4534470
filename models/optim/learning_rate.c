#include "models/optim/learning_rate.h"

#include <math.h>

double pt_learning_rate(const pt_rate_options *options, int64_t step, int64_t total_steps) {
    if (step < options->warmup_steps)
        return options->peak * (double)step / (double)options->warmup_steps;
    if (options->curve == PT_CONSTANT_RATE)
        return options->peak;
    double progress =
        (double)(step - options->warmup_steps) / (double)pt_max(total_steps - options->warmup_steps, 1);
    double height = options->curve == PT_COSINE_RATE ? 0.5 * (1.0 + cos(M_PI * progress)) : 1.0 - progress;
    return options->floor + (options->peak - options->floor) * height;
}
