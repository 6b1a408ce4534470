/* A program's own samples. Files are checked before the first step, and these can't be, so each is checked as
 * it is read: a kernel would take a bad token or class for an address. A bad sample becomes zeros. */
#include "library/config_snapshot.h"

#include <math.h>
#include <string.h>

ptrain_status ptrain_config_set_source(ptrain_config *config, const ptrain_source *source) {
    enum { MOST_THREADS = 256 };
    PT_NEED(config, source);
    ptrain_source known;
    pt_shape shape;
    PT_TRY(pt_struct_adopt(&known, sizeof known, source, PT_END_OF(ptrain_source, threads), "ptrain_source"));
    PT_TRY(pt_handle_sample_shape(known.input_rank, known.input_sizes, &shape));
    if (!known.read_input || !known.read_labels)
        return PT_REFUSE("a ptrain_source needs read_input and read_labels");
    int64_t most = PT_MAX_ELEMENTS / pt_shape_count(shape);
    if (known.train_count < 1 || known.train_count > most || known.test_count < 0 || known.test_count > most)
        return PT_REFUSE("a source can't have %s training and %s test samples",
                         pt_text_number(known.train_count).text, pt_text_number(known.test_count).text);
    if (known.threads < 0 || known.threads > MOST_THREADS)
        return PT_REFUSE("a source has from 0 to %d threads", MOST_THREADS);
    known.input_sizes = NULL;
    config->source = known;
    config->source_shape = shape;
    return PT_OK;
}

/* What a sample's elements may be. */
typedef struct {
    const char *noun;
    pt_type type;
    double lowest, highest;
    bool may_be_ignored;
} rule;

static pt_status check(const void *elements, int64_t count, const rule *rule) {
    for (int64_t i = 0; i < count; i++) {
        double value =
            rule->type == PT_I64 ? (double)((const int64_t *)elements)[i] : ((const float *)elements)[i];
        if (!isfinite(value))
            return PT_REFUSE("its %s holds %g", rule->noun, value);
        if ((value < rule->lowest || value > rule->highest) &&
            !(rule->may_be_ignored && value == PT_IGNORED_LABEL))
            return PT_REFUSE("its %s %.15g is not between %.15g and %.15g", rule->noun, value, rule->lowest,
                             rule->highest);
    }
    return PT_OK;
}

static void read_checked(const pt_config_snapshot *snapshot,
                         ptrain_status (*read)(const ptrain_sample_call *, void *), ptrain_sample_call call,
                         const rule *rule, void *elements) {
    size_t bytes = (size_t)(call.count * pt_type_size(rule->type));
    memset(elements, 0, bytes);
    if (pt_config_snapshot_has_fault(snapshot))
        return;
    pt_status status = PT_CALL_BACK(read(&call, elements));
    if (status == PT_OK)
        status = check(elements, call.count, rule);
    if (status == PT_OK)
        return;
    pt_config_snapshot_defer(snapshot, status, "sample", pt_text_number(call.index).text);
    memset(elements, 0, bytes);
}

static void read_input(void *context, const pt_dataset *dataset, int64_t index, int64_t epoch, void *input) {
    const pt_config_snapshot *snapshot = context;
    rule allowed = dataset->has_tokens
                       ? (rule){"token", PT_I64, 0, (double)pt_graph_vocabulary(snapshot->graph) - 1}
                       : (rule){"input", PT_F32, -INFINITY, INFINITY};
    read_checked(snapshot, snapshot->source.read_input,
                 (ptrain_sample_call){snapshot->source.user, index, epoch, pt_shape_count(dataset->shape)},
                 &allowed, input);
}

static void read_labels(void *context, const pt_dataset *dataset, int64_t index, void *labels) {
    const pt_config_snapshot *snapshot = context;
    const rule rules[] = {
        [PT_CLASS_LABELS] = {"label", PT_I64, 0, (double)pt_shape_last(dataset->form.output) - 1, true},
        [PT_REAL_LABELS] = {"label", PT_F32, -INFINITY, INFINITY},
        [PT_PROBABILITY_LABELS] = {"label", PT_F32, 0, 1}};
    read_checked(snapshot, snapshot->source.read_labels,
                 (ptrain_sample_call){snapshot->source.user, index, -1, pt_label_form_count(&dataset->form)},
                 &rules[dataset->form.kind], labels);
}

pt_supplier pt_custom_source_of(pt_config_snapshot *snapshot, pt_shape shape) {
    const ptrain_source *source = &snapshot->source;
    return (pt_supplier){source->train_count, source->test_count, shape,   (int)source->threads,
                         read_input,          read_labels,        snapshot};
}
