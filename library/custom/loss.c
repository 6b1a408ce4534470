/* A program's own loss. It gives a sum over some rows, which is divided here by the whole batch's count of
 * labels, as the built-in losses' are; so the pieces of any layout add up. */
#include "library/config_snapshot.h"

ptrain_status ptrain_config_set_loss(ptrain_config *config, const ptrain_loss *loss) {
    PT_NEED(config, loss);
    ptrain_loss known;
    PT_TRY(pt_struct_adopt(&known, sizeof known, loss, PT_END_OF(ptrain_loss, compute), "ptrain_loss"));
    if (!known.compute)
        return PT_REFUSE("a ptrain_loss needs compute");
    config->loss = known;
    return PT_OK;
}

typedef struct {
    pt_config_snapshot *snapshot;
    pt_device *device;
    const pt_loss_input *input;
    pt_view outputs, labels, gradient;
} visit;

/* The built-in loss of the same labels still counts the right answers and the absolute error. */
static pt_status run_built_in(const visit *visit, const pt_tensor *outputs) {
    pt_loss loss = {visit->device, &(pt_loss_options){visit->snapshot->config.loss.kind},
                    .weight_sum = (double)pt_shape_last(outputs->shape)};
    return pt_loss_run(&loss, outputs, &(pt_tensor){0}, visit->input);
}

static pt_status call_program(visit *visit, const pt_tensor *outputs, const pt_tensor *gradient,
                              double *sum) {
    const pt_config_snapshot *snapshot = visit->snapshot;
    pt_label_form form = pt_loss_label_form(&snapshot->config.loss, pt_shape_of_sample(outputs->shape));
    bool has_classes = form.kind == PT_CLASS_LABELS;
    ptrain_loss_call call = {snapshot->loss.user, outputs->shape.size[0], pt_shape_count(form.output),
                             pt_label_form_count(&form)};
    pt_tensor labels =
        pt_elements_at(visit->input->labels, has_classes ? PT_I64 : PT_F32, call.rows * call.label_count);
    PT_TRY(pt_view_open(&visit->outputs, snapshot->copier, visit->device, *outputs, PT_F32, PT_VIEW_CONTENT));
    PT_TRY(
        pt_view_open(&visit->labels, snapshot->copier, visit->device, labels, labels.type, PT_VIEW_CONTENT));
    PT_TRY(pt_view_open(&visit->gradient, snapshot->copier, visit->device,
                        pt_elements_at(gradient->data, outputs->type, pt_tensor_count(outputs)), PT_F32,
                        PT_VIEW_ZEROS));
    call.outputs = visit->outputs.data;
    call.classes = has_classes ? visit->labels.data : NULL;
    call.targets = has_classes ? NULL : visit->labels.data;
    if (pt_config_snapshot_has_fault(snapshot))
        return PT_OK;
    return pt_config_snapshot_defer(snapshot,
                                    PT_CALL_BACK(snapshot->loss.compute(&call, sum, visit->gradient.data)),
                                    "the program's", "loss");
}

static pt_status hand_back_gradient(const visit *visit) {
    const pt_loss_input *input = visit->input;
    float loss_scale = 1, *values = visit->gradient.data;
    pt_tensor scale = pt_elements_at(input->scale, PT_F32, 1);
    if (input->scale)
        PT_TRY(pt_copy_to_host(visit->snapshot->copier, visit->device, &scale, PT_F32, &loss_scale));
    float factor = input->batch_weight > 0 ? (float)(loss_scale / input->batch_weight) : 0;
    for (int64_t i = 0, count = pt_tensor_count(&visit->gradient.original); i < count; i++)
        values[i] *= factor;
    return pt_view_write_back(&visit->gradient, visit->snapshot->copier, visit->device);
}

static pt_status serve(visit *visit, const pt_tensor *outputs, const pt_tensor *gradient) {
    pt_host_copier *copier = visit->snapshot->copier;
    pt_tensor total = pt_elements_at(&visit->input->totals->loss, PT_F64, 1);
    double before, sum = 0;
    PT_TRY(pt_copy_to_host(copier, visit->device, &total, PT_F64, &before));
    PT_TRY(run_built_in(visit, outputs));
    PT_TRY(call_program(visit, outputs, gradient, &sum));
    if (gradient->data)
        PT_TRY(hand_back_gradient(visit));
    return pt_copy_to_device(copier, visit->device, PT_F64, &(double){before + sum}, &total);
}

static pt_status run(void *snapshot, pt_device *device, const pt_tensor *outputs, pt_tensor *gradient,
                     const pt_loss_input *input) {
    visit visit = {snapshot, device, input};
    if (device->backend->is_meta || outputs->shape.size[0] == 0)
        return run_built_in(&visit, outputs);
    pt_status status = serve(&visit, outputs, gradient);
    pt_view_close(&visit.outputs);
    pt_view_close(&visit.labels);
    pt_view_close(&visit.gradient);
    return status;
}

pt_custom_loss pt_custom_loss_of(pt_config_snapshot *snapshot) {
    return (pt_custom_loss){run, snapshot};
}
