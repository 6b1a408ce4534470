/* Any bytes, as texts to classify: a table or JSONL, and a last byte of options. */
#include "runtime/data/builder.h"
#include "runtime/data/sampler.h"
#include "runtime/data/text/chat.h"
#include "tests/fuzz/input.h"

enum { CONTEXT = 12, VOCABULARY = 256, CLASSES = 3 };

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (size == 0)
        return 0;
    write_input("texts", bytes, size - 1);
    pt_dataset dataset = {0};
    pt_data_options options = {PT_OWN_FILES,
                               "texts",
                               .context = CONTEXT,
                               .has_tokens = true,
                               .chat = &(pt_chat){0},
                               .classifies_text = true,
                               .needs_texts = true,
                               .lacks_labels = bytes[size - 1] & 1,
                               .label_kind = bytes[size - 1] & 2 ? PT_REAL_LABELS : PT_CLASS_LABELS};
    if (pt_dataset_open(&dataset, &options, 0, NULL) == PT_OK && dataset.train_set.kind == PT_PASSAGE_ROWS &&
        pt_dataset_fit(
            &dataset,
            (pt_label_form){options.label_kind, PT_SHAPE(options.label_kind == PT_REAL_LABELS ? 1 : CLASSES)},
            VOCABULARY) == PT_OK) {
        int64_t tokens[CONTEXT];
        int32_t length;
        pt_sampler sampler = {&dataset, &dataset.train, 1};
        pt_batch batch = pt_sampler_batch(&sampler, 0);
        pt_batch_read_lengths(&batch, batch.places, &length);
        if (pt_batch_read_inputs(&batch, batch.places, tokens) != PT_OK || length < 1 || length > CONTEXT)
            abort();
    }
    pt_dataset_close(&dataset);
    return 0;
}
