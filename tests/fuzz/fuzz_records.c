/* Any bytes, as a chat template, a zero byte, records, and a last byte of options. */
#include "runtime/data/builder.h"
#include "runtime/data/sampler.h"
#include "runtime/data/text/chat.h"
#include "runtime/kernels/learning.h"
#include "tests/fuzz/input.h"

#include <string.h>

enum { CONTEXT = 12, VOCABULARY = 258 };

/* Its tokens are bytes, and one that ends a turn. */
static pt_bpe *make_tokenizer(void) {
    json_t *vocabulary = json_pack("{s:i, s:i}", "</s>", 256, "a", 257);
    for (int byte = 0; byte < 256; byte++)
        json_object_set_new(vocabulary, pt_phrase_of("<0x%02X>", byte).text, json_integer(byte));
    json_t *document = json_pack("{s:[{s:i, s:s, s:b}], s:{s:s, s:b, s:o, s:[]}}", "added_tokens", "id", 256,
                                 "content", "</s>", "special", true, "model", "type", "BPE", "byte_fallback",
                                 true, "vocab", vocabulary, "merges");
    char *text = json_dumps(document, 0);
    pt_bpe *bpe = NULL;
    if (pt_bpe_create(&(pt_bpe_files){{(const unsigned char *)text, (int64_t)strlen(text)}}, &bpe) != PT_OK)
        abort();
    free(text);
    json_decref(document);
    return bpe;
}

static void read_first_sample(const pt_dataset *dataset) {
    int64_t tokens[CONTEXT], labels[CONTEXT];
    int32_t starts[CONTEXT];
    pt_sampler sampler = {dataset, &dataset->train, 1};
    pt_batch batch = pt_sampler_batch(&sampler, 0);
    if (pt_batch_read_inputs(&batch, batch.places, tokens) != PT_OK ||
        pt_batch_count_labels(&batch, NULL).count < 0)
        abort();
    pt_batch_read_labels(&batch, batch.places, labels);
    pt_batch_read_starts(&batch, batch.places, starts);
    for (int i = 0; i < CONTEXT; i++)
        if (labels[i] >= VOCABULARY || (i > 0 && starts[i] == i && labels[i - 1] != PT_IGNORED_LABEL))
            abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static pt_bpe *bpe;
    bpe = bpe ? bpe : make_tokenizer();
    size_t length = strnlen((const char *)bytes, size);
    if (length + 2 > size)
        return 0;
    write_input("chat.jinja", bytes, length);
    write_input("a.jsonl", bytes + length + 1, size - length - 2);
    pt_chat chat = {0};
    pt_dataset dataset = {0};
    pt_data_options options = {PT_OWN_FILES,
                               "a.jsonl",
                               .context = CONTEXT,
                               .packs = bytes[size - 1] & 1,
                               .truncates = bytes[size - 1] & 2,
                               .has_tokens = true,
                               .bpe = bpe,
                               .chat = &chat,
                               .end_token = 256};
    if (pt_chat_open(&chat, bpe, "chat.jinja", 0) == PT_OK &&
        pt_dataset_open(&dataset, &options, 0, NULL) == PT_OK && dataset.train_set.kind == PT_RECORD_ROWS &&
        pt_dataset_fit(&dataset, (pt_label_form){PT_CLASS_LABELS, PT_SHAPE(CONTEXT, VOCABULARY)},
                       VOCABULARY) == PT_OK)
        read_first_sample(&dataset);
    pt_dataset_close(&dataset);
    pt_chat_close(&chat);
    return 0;
}
