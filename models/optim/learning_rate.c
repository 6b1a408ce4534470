#include "models/optim/learning_rate.h"

#include <math.h>

double pt_learning_rate(const pt_rate_options *options, int64_t step, int64_t total_steps) {
    if (step < options->warmup_steps)
        return options->peak * (double)step / (double)options->warmup_steps;
    int64_t start = options->warmup_steps; /* of the fall */
    if (options->curve == PT_WSD_RATE)
        start = pt_max(start, total_steps - (options->decay_steps > 0 ? options->decay_steps
                                                                      : pt_max(total_steps / 10, 1)));
    if (options->curve == PT_CONSTANT_RATE || step < start)
        return options->peak;
    double progress = (double)(step - start) / (double)pt_max(total_steps - start, 1);
    double height = options->curve == PT_COSINE_RATE ? 0.5 * (1.0 + cos(M_PI * progress)) : 1.0 - progress;
    return options->floor + (options->peak - options->floor) * height;
}
