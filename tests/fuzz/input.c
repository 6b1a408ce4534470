#include "tests/fuzz/input.h"

#include "runtime/data/builder.h"
#include "runtime/data/sample.h"

void write_input(const char *path, const uint8_t *bytes, size_t size) {
    FILE *file = fopen(path, "we");
    if (!file || fwrite(bytes, 1, size, file) != size || fclose(file) != 0)
        abort();
}

static void read_rows(const pt_dataset *dataset, const pt_samples *samples) {
    static int64_t values[1 << 16];
    if (pt_shape_count(dataset->shape) > PT_LENGTH(values))
        return;
    for (int64_t place = 0; place < pt_min(samples->count, 8); place++) {
        if (pt_sample_read_input(dataset, samples->set, pt_samples_row(samples, place), NULL, values) !=
            PT_OK)
            abort();
        if (samples->set->labels.data)
            pt_sample_read_labels(dataset, samples->set, pt_samples_row(samples, place), NULL, values);
    }
}

/* Whatever was accepted can be saved with weights, and read back. */
static void check_schema(const pt_schema *schema) {
    pt_schema copy = {0};
    json_t *document = pt_schema_document(schema);
    if (!document || pt_schema_read(&copy, document) != PT_OK ||
        copy.columns.count != schema->columns.count || copy.classes.count != schema->classes.count)
        abort();
    pt_schema_destroy(&copy);
    json_decref(document);
}

void read_samples(const pt_data_options *options) {
    pt_dataset dataset = {0};
    pt_shape output = options->has_tokens ? PT_SHAPE(options->context, 3)
                                          : PT_SHAPE(options->label_kind == PT_CLASS_LABELS ? 3 : 1);
    if (pt_dataset_open(&dataset, options, 0, NULL) == PT_OK &&
        pt_dataset_fit(&dataset, (pt_label_form){options->label_kind, output}, 256) == PT_OK) {
        read_rows(&dataset, &dataset.train);
        read_rows(&dataset, &dataset.test);
        check_schema(&dataset.schema);
    }
    pt_dataset_close(&dataset);
}
