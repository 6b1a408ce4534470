#include "runtime/cuda/primitives/rows.cuh"

namespace {

constexpr int HELD = 7; /* a thread's packs: 1,024 threads hold GPT-2's 50,257 logits in 16 bits */

/* The gap after the last class reads as -inf. `classes` counts from the pack's first. */
template <typename Pack>
__device__ __forceinline__ Pack without_gap(Pack loaded, int classes) {
    if (classes >= Pack::SIZE)
        return loaded;
    floats<Pack::SIZE> logits = widen(loaded);
#pragma unroll
    for (int i = 0; i < Pack::SIZE; i++)
        logits.at[i] = i < classes ? logits.at[i] : -INFINITY;
    return narrow<Pack>(logits);
}

template <int COUNT>
__device__ __forceinline__ float choose(const floats<COUNT> &values, int index) {
    float chosen = values.at[0];
#pragma unroll
    for (int i = 1; i < COUNT; i++)
        chosen = index == i ? values.at[i] : chosen;
    return chosen;
}

/* Among equal logits the first wins, as in torch.argmax. `label` counts from the thread's first class. */
template <typename Pack, int TEAM, typename Part>
__device__ __forceinline__ bool is_first_largest(const Part &logits, int label, float largest) {
    int earlier = 0;
    logits.walk([&](int offset, Pack loaded) {
        floats<Pack::SIZE> values = widen(loaded);
#pragma unroll
        for (int i = 0; i < Pack::SIZE; i++)
            earlier |= offset * Pack::SIZE + i < label && values.at[i] == largest;
    });
    return reduce<TEAM>(earlier, plus()) == 0;
}

/* `row` and `gradients` point at the thread's first pack. Only the general kernel smooths, has a z-loss, and
 * takes a slice of the classes. */
template <typename Pack, int TEAM, bool IS_GENERAL>
__device__ __forceinline__ void cross_entropy_row(const pt_cross_entropy &loss, int64_t index,
                                                  const Pack *row, Pack *gradients, double &total,
                                                  int &correct) {
    constexpr int SIZE = Pack::SIZE;
    int first_class = IS_GENERAL ? static_cast<int>(loss.slice.first_class) : 0,
        label = static_cast<int>(loss.labels[index]) - first_class;
    bool has_label = !IS_GENERAL || (label >= 0 && label < loss.classes), leads = true;
    label = has_label ? label : 0;
    int member = member_of<TEAM>(), classes = static_cast<int>(loss.classes) - member * SIZE,
        own_label = has_label ? label - member * SIZE : -1;
    constexpr int KEPT = IS_GENERAL ? 1 : HELD; /* it needs the registers */
    auto logits = read_row<TEAM, KEPT>(
        static_cast<int>(loss.stride / SIZE), [=](int offset) { return row[offset]; },
        [=](int offset, Pack loaded) { return without_gap(loaded, classes - offset * SIZE); });
    /* Before the reductions, which no thread passes until all have read it: it may be overwritten. */
    float labels_logit = choose(widen(row[label / SIZE - member]), label % SIZE), largest = -INFINITY,
          sum = 0.0F;
    logits.walk([&](int, Pack loaded) {
#pragma unroll
        for (float value : widen(loaded).at)
            largest = fmaxf(largest, value);
    });
    largest = reduce<TEAM>(largest, larger());
    logits.walk([&](int, Pack loaded) {
#pragma unroll
        for (float value : widen(loaded).at)
            sum += __expf(value - largest);
    });
    sum = reduce<TEAM>(sum, plus());
    __syncwarp();
    if (IS_GENERAL && loss.slice.summarises) {
        if (member == 0)
            loss.slice.summaries[loss.slice.slice * loss.rows + index] = {largest, sum};
        return;
    }
    if (IS_GENERAL && loss.slice.summaries) {
        pt_logit_summary whole = pt_summary_of_row(&loss, index, &leads);
        largest = whole.largest, sum = whole.sum;
    }
    bool is_right = has_label && leads && labels_logit == largest &&
                    is_first_largest<Pack, TEAM>(logits, own_label, largest);
    pt_soft_target target = pt_soft_target_of(&loss, loss.labels[index]);
    float z = IS_GENERAL ? largest + logf(sum) : 0.0F,
          z_slope = IS_GENERAL ? pt_z_weight(&loss, loss.labels[index]) * z : 0.0F;
    if (member == 0 && has_label) {
        total += static_cast<double>(target.at_label) * (largest - labels_logit) + target.total * logf(sum) +
                 z_slope * z;
        correct += is_right;
    }
    if (!gradients && !IS_GENERAL)
        return;
    float scale = pt_gradient_factor(loss.scalars ? loss.scalars->gradient_scale : loss.gradient_scale,
                                     loss.loss_scale),
          share = (target.total + 2 * z_slope) / sum;
    logits.walk([&](int offset, Pack loaded) {
        floats<SIZE> values = widen(loaded);
        float spread_loss = 0.0F;
#pragma unroll
        for (int i = 0; i < SIZE; i++) {
            int place = offset * SIZE + i;
            float below = largest - values.at[i], wanted = place == own_label ? target.at_label : 0.0F;
            if (IS_GENERAL && place < classes) {
                float spread =
                    target.spread *
                    (loss.class_weights ? loss.class_weights[first_class + member * SIZE + place] : 1.0F);
                spread_loss += spread * below;
                wanted += spread;
            }
            values.at[i] = scale * (share * __expf(-below) - wanted);
        }
        if (IS_GENERAL)
            total += spread_loss;
        if (gradients)
            gradients[offset] = narrow<Pack>(values);
    });
}

template <typename Pack, int TEAM, bool IS_GENERAL>
__global__ void HALF_OCCUPANCY(BLOCK_OF_TEAM<TEAM>) cross_entropy(pt_cross_entropy loss, grid_memory memory) {
    int packs = static_cast<int>(loss.stride / Pack::SIZE), correct = 0;
    double total = 0;
    FOR_EACH_ROW (row, loss.rows, TEAM) {
        int64_t start = row * packs + member_of<TEAM>(), label = loss.labels[row];
        Pack *gradients = loss.gradient ? static_cast<Pack *>(loss.gradient) + start : nullptr;
        if (label != PT_IGNORED_LABEL)
            cross_entropy_row<Pack, TEAM, IS_GENERAL>(
                loss, row, static_cast<const Pack *>(loss.logits) + start, gradients, total, correct);
        else
            for (int offset = 0; offset < packs - member_of<TEAM>() && gradients; offset += TEAM)
                gradients[offset] = Pack();
    }
    double sums[] = {total, static_cast<double>(correct)};
    if (sum_over_grid<BLOCK_OF_TEAM<TEAM>>(sums, memory)) {
        loss.totals->loss += sums[0];
        loss.totals->correct += sums[1];
    }
}

template <typename Pack>
__global__ void HALF_OCCUPANCY(BLOCK) pointwise_loss(pt_pointwise_loss loss, grid_memory memory) {
    float scale = pt_gradient_factor(loss.scalars ? loss.scalars->gradient_scale : loss.gradient_scale,
                                     loss.loss_scale);
    double sums[3] = {};
    FOR_EACH_ELEMENT (index, loss.count / Pack::SIZE) {
        floats<Pack::SIZE> values = widen(static_cast<const Pack *>(loss.outputs)[index]),
                           targets = widen(reinterpret_cast<const float_pack<Pack> *>(loss.targets)[index]);
        pt_pointwise_terms own = {};
#pragma unroll
        for (int i = 0; i < Pack::SIZE; i++) {
            pt_pointwise_terms terms =
                pt_pointwise_terms_of(loss.binary, loss.class_weights, values.at[i], targets.at[i]);
            values.at[i] = scale * terms.gradient;
            own = {own.loss + terms.loss, 0.0F, own.correct + terms.correct,
                   own.absolute_error + terms.absolute_error};
        }
        sums[0] += own.loss, sums[1] += own.correct, sums[2] += own.absolute_error;
        if (loss.gradient)
            static_cast<Pack *>(loss.gradient)[index] = narrow<Pack>(values);
    }
    if (sum_over_grid<BLOCK>(sums, memory))
        *loss.totals = {loss.totals->loss + sums[0], loss.totals->correct + sums[1],
                        loss.totals->absolute_error + sums[2]};
}

} // namespace

pt_status pt_cuda_cross_entropy(pt_device *device, const pt_cross_entropy *loss) {
    pt_cross_entropy call = with_scalars(device, *loss);
    return with_pack(loss->type, {loss->stride}, {loss->logits, loss->gradient}, [&](auto sample) {
        using Pack = decltype(sample);
        return with_team<Pack, HELD>(loss->stride, [&](auto team) {
            constexpr int TEAM = decltype(team)::value;
            constexpr int THREADS = BLOCK_OF_TEAM<TEAM>;
            grid_memory memory = grid_memory_of(device);
            return loss->smoothing > 0.0F || loss->z_loss > 0.0F || loss->slice.summaries
                       ? launch<cross_entropy<Pack, TEAM, true>, THREADS>(device, loss->rows * TEAM, call,
                                                                          memory)
                       : launch<cross_entropy<Pack, TEAM, false>, THREADS>(device, loss->rows * TEAM, call,
                                                                           memory);
        });
    });
}

pt_status pt_cuda_pointwise_loss(pt_device *device, const pt_pointwise_loss *loss) {
    return with_pack(
        loss->type, {loss->count}, {loss->outputs, loss->targets, loss->gradient}, [&](auto sample) {
            using Pack = decltype(sample);
            return launch<pointwise_loss<Pack>>(device, loss->count / Pack::SIZE, with_scalars(device, *loss),
                                                grid_memory_of(device));
        });
}
