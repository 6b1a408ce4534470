#include "runtime/cuda/common.cuh"

#include <float.h>

namespace {

struct smaller {
    __device__ long long operator()(long long a, long long b) const {
        return a < b ? a : b;
    }
};

/* Every thread of the block brings its own totals. */
__device__ void store_partial_totals(pt_loss_totals own, pt_loss_totals *partials) {
    pt_loss_totals totals = {reduce<BLOCK>(own.loss, plus()), reduce<BLOCK>(own.correct, plus()),
                             reduce<BLOCK>(own.absolute_error, plus())};
    if (threadIdx.x == 0)
        partials[blockIdx.x] = totals;
}

struct softmax {
    float largest, sum; /* of the logits, and of their exponentials below it */
    long long best;     /* the first class that has the largest */
};

/* Reads the logits once, rescaling the sum whenever a larger one turns up. */
template <int THREADS>
__device__ softmax scan_row(const pt_cross_entropy &loss, int64_t start, int member) {
    int64_t classes = loss.classes;
    softmax own = {-FLT_MAX, 0.0F, classes};
    for (int64_t i = member; i < classes; i += THREADS) {
        float logit = load(loss.type, loss.logits, start + i), ratio = expf(-fabsf(logit - own.largest));
        if (logit > own.largest)
            own = {logit, own.sum * ratio + 1.0F, i};
        else
            own.sum += ratio;
    }
    float largest = reduce<THREADS>(own.largest, larger());
    return {largest, reduce<THREADS>(own.sum * expf(own.largest - largest), plus()),
            reduce<THREADS>(own.largest == largest ? own.best : (long long)classes, smaller())};
}

/* THREADS threads share a row: a warp where classes are few, and the block where they are many. */
template <int THREADS>
__global__ void __launch_bounds__(BLOCK) cross_entropy(pt_cross_entropy loss, pt_loss_totals *partials) {
    int member = threadIdx.x % THREADS;
    float scale = pt_gradient_factor(loss.gradient_scale, loss.loss_scale);
    pt_loss_totals totals = {};
    FOR_EACH_ROW (row, loss.rows, THREADS) {
        int64_t start = row * loss.stride, label = loss.labels[row];
        if (label == PT_IGNORED_LABEL) {
            for (int64_t i = member; i < loss.classes && loss.gradient; i += THREADS)
                store(loss.type, loss.gradient, start + i, 0.0F);
            continue;
        }
        /* Before the scan's reductions, which no thread passes until all have read it: it may be overwritten.
         */
        float labels_logit = load(loss.type, loss.logits, start + label);
        softmax soft = scan_row<THREADS>(loss, start, member);
        __syncwarp();
        pt_soft_target target = pt_soft_target_of(&loss, label);
        float softmax_scale = target.total / soft.sum, spread_loss = 0.0F;
        for (int64_t i = member; i < loss.classes && (loss.gradient || target.spread > 0.0F); i += THREADS) {
            float below = soft.largest - load(loss.type, loss.logits, start + i),
                  spread = target.spread * (loss.class_weights ? loss.class_weights[i] : 1.0F);
            spread_loss += spread * below;
            if (loss.gradient)
                store(loss.type, loss.gradient, start + i,
                      scale *
                          (softmax_scale * expf(-below) - spread - (i == label ? target.at_label : 0.0F)));
        }
        totals.loss += spread_loss;
        if (member == 0) {
            totals.loss +=
                (double)target.at_label * (soft.largest - labels_logit) + target.total * logf(soft.sum);
            totals.correct += soft.best == label;
        }
    }
    store_partial_totals(totals, partials);
}

__global__ void __launch_bounds__(BLOCK) pointwise_loss(pt_pointwise_loss loss, pt_loss_totals *partials) {
    pt_loss_totals totals = {};
    float scale = pt_gradient_factor(loss.gradient_scale, loss.loss_scale);
    FOR_EACH_QUAD (first, loss.count) {
        quad outputs = load_quad(loss.type, loss.outputs, first, loss.count),
             targets = load_quad(PT_F32, loss.targets, first, loss.count), gradients;
        pt_pointwise_terms sums = {};
#pragma unroll
        for (int i = 0; i < 4; i++) {
            pt_pointwise_terms terms = pt_pointwise_terms_of(loss.binary, outputs.at[i], targets.at[i]);
            gradients.at[i] = scale * terms.gradient;
            if (first + i < loss.count)
                sums = {sums.loss + terms.loss, 0.0F, sums.correct + terms.correct,
                        sums.absolute_error + terms.absolute_error};
        }
        totals = {totals.loss + sums.loss, totals.correct + sums.correct,
                  totals.absolute_error + sums.absolute_error};
        if (loss.gradient)
            store_quad(loss.type, loss.gradient, first, loss.count, gradients);
    }
    store_partial_totals(totals, partials);
}

template <typename Loss>
pt_status launch_loss(pt_device *device, void (*kernel)(Loss, pt_loss_totals *), int blocks,
                      const Loss *loss) {
    if (blocks == 0)
        return PT_OK;
    PT_TRY(launch(device, kernel, blocks, *loss, static_cast<pt_loss_totals *>(device->workspace.data)));
    return pt_cuda_add_partials(device, blocks, sizeof(pt_loss_totals) / sizeof(double), true,
                                &loss->totals->loss);
}

} // namespace

pt_status pt_cuda_cross_entropy(pt_device *device, const pt_cross_entropy *loss) {
    constexpr int64_t MOST_CLASSES_FOR_A_WARP = 1024;
    if (loss->classes > MOST_CLASSES_FOR_A_WARP)
        return launch_loss(device, cross_entropy<BLOCK>, blocks_for(device, loss->rows), loss);
    return launch_loss(device, cross_entropy<WARP>, blocks_for_warps(device, loss->rows), loss);
}

pt_status pt_cuda_pointwise_loss(pt_device *device, const pt_pointwise_loss *loss) {
    return launch_loss(device, pointwise_loss, blocks_for_quads(device, loss->count), loss);
}
