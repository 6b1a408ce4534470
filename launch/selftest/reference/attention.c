#include "launch/selftest/reference/reference.h"

/* One query of one head. */
typedef struct {
    const pt_attention_mask *mask;
    int64_t sample, head, query;
} asker;

static bool sees(asker a, int64_t key) {
    const pt_attention_mask *m = a.mask;
    int64_t position = a.query + m->keys - m->queries, first = a.sample * m->keys;
    return (!m->causal || key <= position) && (m->window == 0 || position - key < m->window) &&
           (!m->key_counts || key < m->key_counts[a.sample]) &&
           (!m->document_starts || m->document_starts[first + key] == m->document_starts[first + position]);
}

static double kept_part(asker a, int64_t key) {
    const pt_attention_mask *m = a.mask;
    if (m->dropout == 0)
        return 1;
    int64_t down = a.query / 8 % 2, right = key / 8 % 2;
    pt_random random = {m->random.key +
                            (uint64_t)(65536 * (m->first_sample + a.sample) + m->first_head + a.head),
                        m->random.step};
    uint32_t word =
        pt_philox(random, (uint64_t)(((a.query - 8 * down) << 32) + key - 8 * right)).word[2 * down + right];
    return ldexp(word >> 8, -24) < m->dropout ? 0 : 1 / (1.0 - m->dropout);
}

/* Turns scores into the probabilities that dropout leaves, and those probabilities' gradients into the
 * scores'. Their mean may be given. */
static void soften(asker a, double scale, int64_t keys, double *scores, double *gradients,
                   const double *given_mean) {
    double sum = 0, mean = 0;
    for (int64_t j = 0; j < keys; j++)
        sum += scores[j] = sees(a, j) ? exp(scale * scores[j]) : 0;
    for (int64_t j = 0; j < keys; j++) {
        scores[j] = sum > 0 ? scores[j] / sum : 0;
        gradients[j] *= kept_part(a, j);
        mean += scores[j] * gradients[j];
    }
    for (int64_t j = 0; j < keys; j++) {
        gradients[j] = scale * scores[j] * (gradients[j] - (given_mean ? *given_mean : mean));
        scores[j] *= kept_part(a, j);
    }
}

pt_status pt_reference_softmax(pt_device *device, const pt_softmax *s) {
    double *scores, *gradients;
    PT_NEW(scores, 2 * s->columns);
    gradients = scores + s->columns;
    for (int64_t row = 0; row < s->batches * s->rows; row++) {
        int64_t start = row * s->stride, batch = row / s->rows;
        for (int64_t j = 0; j < s->columns; j++) {
            scores[j] = s->scores[start + j];
            gradients[j] = s->probability_gradient ? s->probability_gradient[start + j] : 0;
        }
        soften((asker){&s->mask, s->sample + batch * s->sample_step, s->head + batch * s->head_step,
                       s->query + row % s->rows},
               s->scale, s->columns, scores, gradients, NULL);
        for (int64_t j = 0; j < s->columns; j++) {
            float *probabilities = s->probabilities, *score_gradient = s->score_gradient;
            probabilities[start + j] = (float)scores[j];
            if (s->probability_gradient)
                score_gradient[start + j] = (float)gradients[j];
        }
    }
    free(scores);
    return PT_OK;
}

static float *head_at(const pt_attention *c, void *data, pt_strides strides, int64_t sample, int64_t position,
                      int64_t head) {
    return FLOATS(data) + sample * strides.batch + position * strides.row + head * c->head_size;
}

static double dot(const float *a, const float *b, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

/* The first query of a group's first head overwrites the gradients of the keys and values. */
static void attend_with(const pt_attention *c, asker a, double *scores, double *gradients) {
    int64_t group = c->heads / c->kv_heads, kv_head = a.head / group, keys = c->mask.keys;
    bool goes_back = c->task != PT_PASS_FORWARD, is_first = a.query == 0 && a.head % group == 0;
#define OF_QUERY(heads, field) head_at(c, c->heads.field, c->heads.strides, a.sample, a.query, a.head)
#define OF_KEY(heads, field) head_at(c, c->heads.field, c->heads.strides, a.sample, j, kv_head)
    for (int64_t j = 0; j < keys; j++) {
        scores[j] = dot(OF_QUERY(q, data), OF_KEY(k, data), c->head_size);
        gradients[j] = goes_back ? dot(OF_QUERY(output, gradient), OF_KEY(v, data), c->head_size) : 0;
    }
    double mean = goes_back ? dot(OF_QUERY(output, data), OF_QUERY(output, gradient), c->head_size) : 0;
    soften(a, c->scale, keys, scores, gradients, c->is_fused ? &mean : NULL);
    for (int64_t i = 0; i < c->head_size; i++) {
        double sum = 0;
        for (int64_t j = 0; j < keys; j++)
            sum += goes_back ? gradients[j] * OF_KEY(k, data)[i] : scores[j] * OF_KEY(v, data)[i];
        (goes_back ? OF_QUERY(q, gradient) : OF_QUERY(output, data))[i] = (float)sum;
    }
    for (int64_t j = 0; j < keys && goes_back; j++) {
        float *of_key = OF_KEY(k, gradient), *of_value = OF_KEY(v, gradient);
        for (int64_t i = 0; i < c->head_size; i++) {
            of_key[i] = (float)((is_first ? 0 : of_key[i]) + gradients[j] * OF_QUERY(q, data)[i]);
            of_value[i] = (float)((is_first ? 0 : of_value[i]) + scores[j] * OF_QUERY(output, gradient)[i]);
        }
    }
}

pt_status pt_reference_attend(pt_device *device, const pt_attention *c) {
    double *scores;
    PT_NEW(scores, 2 * c->mask.keys);
    for (int64_t sample = 0; sample < c->samples; sample++)
        for (int64_t head = 0; head < c->heads; head++)
            for (int64_t query = 0; query < c->mask.queries; query++)
                attend_with(c, (asker){&c->mask, sample, head, query}, scores, scores + c->mask.keys);
    free(scores);
    return PT_OK;
}

pt_status pt_reference_rotate(pt_device *device, const pt_rotation *r) {
    int64_t half = r->head_size / 2;
    for (int64_t pair = 0; pair < r->rows * r->all_heads * half; pair++) {
        int64_t head = pair / half, row = head / r->all_heads, first = head * r->head_size + pair % half;
        int64_t position =
            r->first_position + row % r->length - (r->document_starts ? r->document_starts[row] : 0);
        double angle = head % r->all_heads < r->heads ? (float)position * r->frequencies[pair % half] : 0;
        double x = FLOATS(r->input)[first], y = FLOATS(r->input)[first + half],
               sine = sin(r->turns_back ? -angle : angle);
        FLOATS(r->output)[first] = (float)(x * cos(angle) - y * sine);
        FLOATS(r->output)[first + half] = (float)(y * cos(angle) + x * sine);
    }
    return PT_OK;
}
