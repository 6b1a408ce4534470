/* A model's parameters as programs and files see them: by name, and in PyTorch's shapes and order. */
#include "library/model.h"

#include "parallel/checkpoint/weights_file.h"
#include "runtime/io/formats/weights_source.h"

#include <string.h>

int ptrain_model_parameter_count(const ptrain_model *model) {
    return model ? model->entry_count : 0;
}

const char *ptrain_model_parameter_name(const ptrain_model *model, int index) {
    return model && index >= 0 && index < model->entry_count ? model->entries[index].parameter->name : NULL;
}

int64_t ptrain_model_trainable_count(const ptrain_model *model) {
    return model ? pt_graph_count_parameters(&model->graph, (pt_range){0, model->graph.node_count}, true) : 0;
}

static pt_status find_entry(const ptrain_model *model, const char *name, pt_model_array array,
                            const pt_model_entry **entry) {
    pt_spelling spelling = {.typed = name};
    for (*entry = model->entries; *entry < model->entries + model->entry_count; ++*entry) {
        const pt_parameter *parameter = (*entry)->parameter;
        if (strcmp(parameter->name, name) == 0)
            return array == PT_GRADIENT && parameter->frozen
                       ? PT_REFUSE("%s isn't trained, so it has no gradient", name)
                       : PT_OK;
        pt_spelling_offer(&spelling, parameter->name);
    }
    return PT_REFUSE("the model has no parameter '%s'%s", name, pt_spelling_hint(&spelling).text);
}

static pt_range elements_of(const pt_model_entry *entry) {
    return (pt_range){0, pt_shape_count(entry->parameter->shape)};
}

static ptrain_device *device_of(const ptrain_model *model, const pt_model_entry *entry) {
    return model->arrangement.part_of[entry->node]->device;
}

static void reorder(const pt_model_entry *entry, bool to_file, const float *from, float *to) {
    if (pt_parameter_is_reordered(entry->parameter))
        pt_parameter_reorder(entry->parameter, to_file, from, elements_of(entry), to);
    else
        memcpy(to, from, (size_t)elements_of(entry).count * sizeof(float));
}

/* Between one of a parameter's arrays and `values`, which are on the host and in a file's order. */
static pt_status copy(const ptrain_model *model, const pt_model_entry *entry, pt_model_array array,
                      pt_direction direction, float *values) {
    ptrain_device *device = device_of(model, entry);
    bool inward = direction == PT_TO_DEVICE;
    pt_view view;
    pt_status status = pt_view_open(&view, &device->copier, device->open,
                                    pt_model_array_of(model->arrangement.part_of[entry->node], entry, array),
                                    PT_F32, inward ? PT_VIEW_ZEROS : PT_VIEW_CONTENT);
    if (status == PT_OK)
        reorder(entry, !inward, inward ? values : view.data, inward ? view.data : values);
    if (status == PT_OK && inward)
        status = pt_view_write_back(&view, &device->copier, device->open);
    pt_view_close(&view);
    return status;
}

static pt_status fill_copy(const ptrain_model *model, const pt_model_entry *entry, pt_model_array array,
                           pt_tensor *elements, pt_view *view) {
    ptrain_device *device = device_of(model, entry);
    PT_TRY(pt_handle_take(device, PT_F32, pt_parameter_file_shape(entry->parameter), elements));
    PT_TRY(pt_view_open(view, &device->copier, device->open, *elements, PT_F32, PT_VIEW_ZEROS));
    PT_TRY(copy(model, entry, array, PT_TO_HOST, view->data));
    return pt_view_write_back(view, &device->copier, device->open);
}

static pt_status get(const ptrain_model *model, const char *name, pt_model_array array,
                     ptrain_tensor **tensor) {
    const pt_model_entry *entry;
    PT_TRY(find_entry(model, name, array, &entry));
    pt_tensor elements = {0};
    pt_view view = {0};
    pt_status status = fill_copy(model, entry, array, &elements, &view);
    pt_view_close(&view);
    return pt_handle_wrap(status, device_of(model, entry), &elements,
                          pt_phrase_of("%s%s", name, array == PT_GRADIENT ? " gradient" : "").text, tensor);
}

static pt_status set(const ptrain_model *model, const char *name, pt_model_array array,
                     const ptrain_tensor *tensor) {
    const pt_model_entry *entry;
    PT_TRY(find_entry(model, name, array, &entry));
    ptrain_device *device = device_of(model, entry);
    pt_shape shape = pt_parameter_file_shape(entry->parameter);
    PT_TRY(pt_handle_check_device(tensor, device, name));
    if (!pt_shape_equal(tensor->elements.shape, shape) || !pt_type_is_real(tensor->elements.type))
        return PT_REFUSE("%s is floating-point %s, but '%s' is %s %s", name, pt_shape_text(shape).text,
                         tensor->name, pt_handle_type_name(tensor->elements.type),
                         pt_shape_text(tensor->elements.shape).text);
    pt_view view;
    pt_status status =
        pt_view_open(&view, &device->copier, device->open, tensor->elements, PT_F32, PT_VIEW_CONTENT);
    if (status == PT_OK)
        status = copy(model, entry, array, PT_TO_DEVICE, view.data);
    pt_view_close(&view);
    return status;
}

ptrain_status ptrain_model_parameter(ptrain_model *model, const char *name, ptrain_tensor **values) {
    PT_NEED_OUTPUT(values);
    PT_NEED(model, name);
    return get(model, name, PT_VALUES, values);
}

ptrain_status ptrain_model_gradient(ptrain_model *model, const char *name, ptrain_tensor **gradient) {
    PT_NEED_OUTPUT(gradient);
    PT_NEED(model, name);
    return get(model, name, PT_GRADIENT, gradient);
}

ptrain_status ptrain_model_set_parameter(ptrain_model *model, const char *name, const ptrain_tensor *values) {
    PT_NEED(model, name, values);
    PT_TRY(set(model, name, PT_VALUES, values));
    return pt_model_refresh(model);
}

ptrain_status ptrain_model_set_gradient(ptrain_model *model, const char *name,
                                        const ptrain_tensor *gradient) {
    PT_NEED(model, name, gradient);
    return set(model, name, PT_GRADIENT, gradient);
}

/* Room on the host for any one parameter. */
static pt_status take_buffer(const ptrain_model *model, float **values) {
    int64_t largest = 0;
    for (int i = 0; i < model->entry_count; i++)
        largest = pt_max(largest, elements_of(&model->entries[i]).count);
    PT_NEW(*values, largest);
    return PT_OK;
}

static pt_status keep_metadata(ptrain_model *model, const char *metadata) {
    return metadata ? pt_text_set(&model->metadata, "%s", metadata) : PT_OK;
}

/* Without room for values, it only checks. */
static pt_status copy_each(const ptrain_model *model, const ptrain_model *from, float *values) {
    for (const pt_model_entry *entry = model->entries; entry < model->entries + model->entry_count; entry++) {
        const pt_model_entry *theirs;
        PT_TRY_AT(find_entry(from, entry->parameter->name, PT_VALUES, &theirs), "the weights to copy");
        pt_shape wanted = pt_parameter_file_shape(entry->parameter),
                 found = pt_parameter_file_shape(theirs->parameter);
        if (!pt_shape_equal(wanted, found))
            return PT_REFUSE("%s has the shape %s, but that to copy has %s", entry->parameter->name,
                             pt_shape_text(wanted).text, pt_shape_text(found).text);
        if (!values)
            continue;
        PT_TRY(copy(from, theirs, PT_VALUES, PT_TO_HOST, values));
        PT_TRY(copy(model, entry, PT_VALUES, PT_TO_DEVICE, values));
    }
    return PT_OK;
}

ptrain_status ptrain_model_copy_weights(ptrain_model *model, ptrain_model *from) {
    PT_NEED(model, from);
    float *values;
    PT_TRY(copy_each(model, from, NULL));
    PT_TRY(take_buffer(model, &values));
    pt_status status = copy_each(model, from, values);
    free(values);
    PT_TRY(status);
    PT_TRY(keep_metadata(model, from->metadata));
    return pt_model_refresh(model);
}

/* All are read once before any is stored, so that a bad file changes nothing. */
static pt_status read_file(ptrain_model *model, const pt_weights_source *source, const pt_skipping *skipping,
                           float *values) {
    PT_TRY(pt_graph_check_file(&model->graph, &source->all, skipping));
    for (int stores = 0; stores < 2; stores++)
        for (const pt_model_entry *entry = model->entries; entry < model->entries + model->entry_count;
             entry++) {
            const char *name = entry->parameter->name;
            if (!pt_file_supplies(&source->all, skipping, entry->parameter))
                continue;
            PT_TRY(pt_weights_read_finite(pt_graph_find_in_file(&model->graph, &source->all, name), name,
                                          elements_of(entry), values));
            if (stores)
                PT_TRY(copy(model, entry, PT_VALUES, PT_TO_DEVICE, values));
        }
    bool is_whole = skipping->in_model.count == 0 && source->file_count > 0;
    return is_whole ? keep_metadata(model, pt_safetensors_metadata(source->files)) : PT_OK;
}

static pt_status load(ptrain_model *model, const char *path, const pt_skipping *skipping,
                      pt_weights_source *source, float **values) {
    PT_TRY(take_buffer(model, values));
    PT_TRY(pt_weights_source_open(source, path));
    PT_TRY_AT(read_file(model, source, skipping, *values), "%s", path);
    return pt_model_refresh(model);
}

pt_status pt_model_load(ptrain_model *model, const char *path, const pt_skipping *skipping) {
    pt_weights_source source = {0};
    float *values = NULL;
    pt_status status = load(model, path, skipping, &source, &values);
    pt_weights_source_close(&source);
    free(values);
    return status;
}

ptrain_status ptrain_model_load(ptrain_model *model, const char *path) {
    PT_NEED(model, path);
    return pt_model_load(model, path, &(pt_skipping){0});
}

static pt_status save(const ptrain_model *model, const char *path, pt_atomic_file *atomic,
                      pt_saved_tensors *tensors, float **values) {
    PT_TRY(take_buffer(model, values));
    PT_TRY(pt_saved_tensors_list(&model->graph, tensors));
    PT_TRY(pt_atomic_file_open(atomic, pt_path_behind_links(path).text));
    PT_TRY(
        pt_safetensors_write_header(atomic->stream, tensors->headers, tensors->names.count, model->metadata));
    for (const pt_saved_tensor *tensor = tensors->items; tensor < tensors->items + tensors->names.count;
         tensor++) {
        PT_TRY(copy(model, tensor, PT_VALUES, PT_TO_HOST, *values));
        fwrite(*values, sizeof(float), (size_t)elements_of(tensor).count, atomic->stream);
    }
    return pt_atomic_file_commit(atomic);
}

ptrain_status ptrain_model_save(ptrain_model *model, const char *path) {
    PT_NEED(model, path);
    pt_atomic_file atomic = {0};
    float *values = NULL;
    pt_saved_tensors tensors = {0};
    pt_status status = save(model, path, &atomic, &tensors, &values);
    pt_saved_tensors_destroy(&tensors);
    pt_atomic_file_close(&atomic);
    free(values);
    return status;
}
