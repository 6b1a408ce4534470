#include "launch/run/export.h"

#include "launch/job/metadata.h"
#include "launch/job/model_config.h"
#include "launch/run/model_files.h"
#include "models/lora.h"
#include "models/presets/presets.h"
#include "parallel/checkpoint/weights_file.h"
#include "runtime/base/math/half_floats.h"
#include "runtime/base/math/nf4.h"
#include "runtime/base/vectorised.h"
#include "runtime/io/formats/weights_source.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BASE, ADAPTER, SOURCES };

typedef struct {
    const pt_config *config;
    const pt_export_options *options;
    pt_pretrained pretrained;
    pt_graph graph, merged; /* with the adapters, and without */
    pt_weights_source sources[SOURCES];
    pt_saved_tensors tensors; /* of the merged graph */
    pt_model_documents documents;
    char *metadata;
    float *values, *a, *b; /* of the tensor that is being written */
    pt_schema schema;      /* if the weights have one */
    pt_atomic_file atomic;
    json_t *shards; /* by tensor */
    bool has_begun; /* so all that is in the folder is its own */
} exporter;

static pt_status build_graphs(exporter *exporter) {
    const pt_config *config = exporter->config;
    pt_model_options model = config->model;
    const json_t *data = json_object_get(exporter->pretrained.metadata, "data");
    if (data)
        PT_TRY(pt_schema_read(&exporter->schema, data));
    pt_shape expected = exporter->pretrained.processor.shape;
    pt_shape shape = data                          ? exporter->schema.shape
                     : config->data.shape.rank > 0 ? config->data.shape
                     : expected.rank > 0           ? expected
                                                   : PT_SHAPE(1);
    if (model.preset.type && model.preset.type->classifier && model.preset.classes == 0)
        PT_TRY(pt_pretrained_count_classes(config, model.preset.type->classifier, &model.preset.classes));
    if (config->origin.adapter)
        PT_TRY(pt_graph_build(&exporter->graph, &model, shape));
    model.lora.rank = 0;
    return pt_graph_build(&exporter->merged, &model, shape);
}

static pt_status open_sources(exporter *exporter, const pt_listener *listener) {
    const pt_train_options *train = &exporter->config->train;
    bool has_adapters = exporter->graph.has_adapters;
    const pt_graph *graph = has_adapters ? &exporter->graph : &exporter->merged;
    const char *paths[SOURCES] = {has_adapters ? train->base : train->init,
                                  has_adapters ? train->init : NULL};
    if (!paths[BASE])
        return PT_REFUSE(
            "these adapters were trained on drawn weights, so there is no base to merge them into");
    for (int which = BASE; which < SOURCES && paths[which]; which++) {
        PT_TRY(pt_weights_source_open(&exporter->sources[which], paths[which]));
        PT_TRY_AT(pt_graph_check_file(
                      graph, &exporter->sources[which].all,
                      &(pt_skipping){.in_file = train->init_skip, .has_adapter_file = has_adapters}),
                  "%s", paths[which]);
    }
    uint64_t hash = 0;
    for (int node = 0; node < graph->node_count; node++)
        for (int i = 0; i < graph->nodes[node].parameter_count; i++)
            hash += pt_graph_hash_in_file(graph, &exporter->sources[BASE].all, node, i);
    return has_adapters ? pt_pretrained_check_base(&exporter->pretrained, exporter->config, hash, listener)
                        : PT_OK;
}

/* Replaces `*values` with all of a tensor, from the adapter's file if that has it. */
static pt_status read_tensor(const exporter *exporter, const char *name, float **values) {
    const pt_weights_source *source = &exporter->sources[ADAPTER];
    if (source->file_count == 0 || !pt_graph_find_in_file(&exporter->merged, &source->all, name))
        source = &exporter->sources[BASE];
    const pt_array *array = pt_graph_find_in_file(&exporter->merged, &source->all, name);
    free(*values);
    PT_NEW(*values, pt_shape_count(array->shape));
    PT_TRY(pt_weights_read_finite(array, name, (pt_range){0, pt_shape_count(array->shape)}, *values));
    pt_weights_source_evict(source, array);
    return PT_OK;
}

/* Adds scale · B A to a matrix (out, in), or to its transpose. The update is summed before it meets the
 * larger weights. */
PT_VECTORISED static void add_product(const pt_parameter *weight, const pt_lora_options *lora, const float *a,
                                      const float *b, float *values) {
    int64_t outputs = weight->shape.size[0], inputs = weight->shape.size[1];
    int64_t output_stride = weight->is_transposed_in_file ? 1 : inputs,
            input_stride = weight->is_transposed_in_file ? outputs : 1;
    float sums[512], scale = (float)(lora->alpha / (double)lora->rank);
    for (int64_t row = 0; row < outputs; row++)
        for (int64_t first = 0; first < inputs; first += PT_LENGTH(sums)) {
            int64_t count = pt_min(inputs - first, PT_LENGTH(sums));
            memset(sums, 0, sizeof sums);
            for (int64_t k = 0; k < lora->rank; k++)
                for (int64_t i = 0; i < count; i++)
                    sums[i] += b[row * lora->rank + k] * a[k * inputs + first + i];
            for (int64_t i = 0; i < count; i++)
                values[row * output_stride + (first + i) * input_stride] += scale * sums[i];
        }
}

/* To what training saw. Its blocks run through the matrix as it lay in memory. */
static pt_status round_to_nf4(exporter *exporter, const pt_parameter *weight) {
    pt_range all = {0, pt_shape_count(weight->shape)};
    if (!pt_parameter_is_reordered(weight)) {
        pt_nf4_round(exporter->values, all.count);
        return PT_OK;
    }
    float *matrix;
    PT_NEW(matrix, all.count);
    pt_parameter_reorder(weight, false, exporter->values, all, matrix);
    pt_nf4_round(matrix, all.count);
    pt_parameter_reorder(weight, true, matrix, all, exporter->values);
    free(matrix);
    return PT_OK;
}

static pt_status merge(exporter *exporter, const pt_parameter *weight) {
    const pt_graph *graph = &exporter->graph;
    for (int node = 0, a, b; node < graph->node_count; node++) {
        if (strcmp(graph->nodes[node].parameters[PT_WEIGHT].name, weight->name) != 0)
            continue;
        if (graph->nodes[node].parameters[PT_WEIGHT].is_quantised)
            PT_TRY(round_to_nf4(exporter, weight));
        if (!pt_lora_find(graph, node, &a, &b))
            continue;
        PT_TRY(read_tensor(exporter, graph->nodes[a].parameters[PT_WEIGHT].name, &exporter->a));
        PT_TRY(read_tensor(exporter, graph->nodes[b].parameters[PT_WEIGHT].name, &exporter->b));
        add_product(weight, &exporter->config->model.lora, exporter->a, exporter->b, exporter->values);
    }
    return PT_OK;
}

static pt_status write_tensor(exporter *exporter, int index) {
    const pt_parameter *parameter = exporter->tensors.items[index].parameter;
    const pt_array *header = &exporter->tensors.headers[index].array;
    int64_t count = pt_shape_count(header->shape);
    PT_TRY(read_tensor(exporter, parameter->name, &exporter->values));
    PT_TRY(merge(exporter, parameter));
    for (int64_t i = 0; i < count && header->type == PT_F16; i++)
        if (!isfinite(pt_from_f16(pt_to_f16(exporter->values[i]))))
            return PT_REFUSE("%s holds %g, which fp16 can't; export it with --dtype bf16", parameter->name,
                             exporter->values[i]);
    pt_floats_narrow(header->type, count, exporter->values);
    fwrite(exporter->values, 1, (size_t)pt_array_bytes(header), exporter->atomic.stream);
    return PT_OK;
}

/* Of the shard that starts with a tensor. Its header counts too. */
static int end_of_shard(const exporter *exporter, int first) {
    enum { BYTES_AN_ENTRY = 256 + PT_NAME_SIZE };
    int64_t bytes = exporter->metadata ? 2 * (int64_t)strlen(exporter->metadata) : 0;
    for (int end = first; end < exporter->tensors.names.count; end++) {
        bytes += BYTES_AN_ENTRY + pt_array_bytes(&exporter->tensors.headers[end].array);
        if (end > first && bytes > exporter->options->shard_bytes)
            return end;
    }
    return exporter->tensors.names.count;
}

static pt_status write_shard(exporter *exporter, const char *name, int first, int end) {
    PT_TRY(pt_atomic_file_open(&exporter->atomic, pt_path_in(exporter->options->folder, name).text));
    PT_TRY(pt_safetensors_write_header(exporter->atomic.stream, exporter->tensors.headers + first,
                                       end - first, first == 0 ? exporter->metadata : NULL));
    for (int index = first; index < end; index++) {
        PT_TRY(write_tensor(exporter, index));
        json_object_set_new(exporter->shards, exporter->tensors.names.items[index], json_string(name));
    }
    PT_TRY(pt_atomic_file_commit(&exporter->atomic));
    pt_atomic_file_close(&exporter->atomic);
    return PT_OK;
}

static pt_status write_weights(exporter *exporter, int *count) {
    int tensors = exporter->tensors.names.count;
    json_int_t bytes = 0;
    for (int i = 0; i < tensors; i++) {
        exporter->tensors.headers[i].array.type = exporter->options->type;
        bytes += pt_array_bytes(&exporter->tensors.headers[i].array);
    }
    *count = 0;
    for (int first = 0; first < tensors; first = end_of_shard(exporter, first))
        ++*count;
    exporter->shards = json_object();
    for (int first = 0, number = 1; first < tensors; first = end_of_shard(exporter, first), number++)
        PT_TRY(write_shard(exporter,
                           *count == 1 ? PT_WEIGHTS_NAME
                                       : pt_phrase_of("model-%05d-of-%05d.safetensors", number, *count).text,
                           first, end_of_shard(exporter, first)));
    json_t *index = *count > 1 ? json_pack("{s:{s:I}, s:O}", "metadata", "total_size", bytes, "weight_map",
                                           exporter->shards)
                               : NULL;
    pt_status status = pt_model_files_write_one(exporter->options->folder, PT_WEIGHTS_INDEX_NAME, index);
    json_decref(index);
    return status;
}

static void describe(exporter *exporter) {
    exporter->documents =
        pt_metadata_describe(&exporter->pretrained, exporter->config, &exporter->merged, false,
                             exporter->schema.shape.rank > 0 ? &exporter->schema : NULL);
    pt_model_config_set_type(exporter->documents.model, exporter->options->type);
    json_t *metadata = exporter->pretrained.metadata;
    json_object_del(metadata, "adapter");
    json_object_del(metadata, "base_hash");
    json_object_del(metadata, "gpt2");
    json_object_set(metadata, "model", exporter->documents.model);
    exporter->metadata = json_dumps(metadata, JSON_COMPACT | JSON_REAL_PRECISION(17));
}

static pt_status claim_folder(exporter *exporter) {
    const char *folder = exporter->options->folder;
    pt_words names = {0};
    PT_TRY_AT(pt_folder_create(folder), "--output");
    pt_status status = pt_folder_list(folder, &names);
    exporter->has_begun = status == PT_OK && names.count == 0;
    pt_words_destroy(&names);
    PT_TRY(status);
    return exporter->has_begun ? PT_OK
                               : PT_REFUSE("--output %s: the folder isn't empty; choose a new one", folder);
}

/* The weights come last, so that a folder that opens is whole. */
static pt_status export(exporter *exporter, const pt_listener *listener, int *shard_count) {
    const pt_pretrained *pretrained = &exporter->pretrained;
    PT_TRY(pt_pretrained_open(&exporter->pretrained, exporter->config, NULL, PT_TO_PREDICT, NULL));
    PT_TRY(pt_metadata_check_own_code(pretrained, exporter->config, false));
    PT_TRY(build_graphs(exporter));
    PT_TRY(open_sources(exporter, listener));
    PT_TRY(pt_saved_tensors_list(&exporter->merged, &exporter->tensors));
    describe(exporter);
    PT_TRY(claim_folder(exporter));
    PT_TRY(pt_model_files_write(
        &(pt_model_files){exporter->documents,
                          pretrained->bpe ? pretrained->tokenizer_folder : pretrained->unusable_folder,
                          pretrained->chat.source},
        exporter->options->folder));
    return write_weights(exporter, shard_count);
}

/* Half a model is of no use, and would stand in the way of the next try. */
static void empty_folder(const char *folder) {
    pt_words names = {0};
    if (pt_folder_list(folder, &names) == PT_OK)
        for (int i = 0; i < names.count; i++)
            if (pt_model_files_has_name(names.items[i]) ||
                strncmp(names.items[i], "model", strlen("model")) == 0)
                unlink(pt_path_in(folder, names.items[i]).text);
    pt_words_destroy(&names);
}

pt_status pt_export(const pt_config *config, const pt_export_options *options, const pt_listener *listener,
                    int *shard_count) {
    exporter exporter = {config, options};
    pt_status status = export(&exporter, listener, shard_count);
    pt_atomic_file_close(&exporter.atomic);
    if (status != PT_OK && exporter.has_begun)
        empty_folder(options->folder);
    json_decref(exporter.shards);
    free(exporter.values);
    free(exporter.a);
    free(exporter.b);
    free(exporter.metadata);
    pt_model_documents_destroy(&exporter.documents);
    pt_schema_destroy(&exporter.schema);
    pt_saved_tensors_destroy(&exporter.tensors);
    for (int which = BASE; which < SOURCES; which++)
        pt_weights_source_close(&exporter.sources[which]);
    pt_graph_destroy(&exporter.graph);
    pt_graph_destroy(&exporter.merged);
    pt_pretrained_close(&exporter.pretrained);
    return status;
}
