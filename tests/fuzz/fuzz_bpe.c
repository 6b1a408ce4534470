/* Any bytes, as a tokenizer's files and a text. Zero bytes part them, in this order: tokenizer.json, the
 * text, vocab.json, merges.txt, added_tokens.json, tokenizer_config.json and vocab.txt. With the first empty,
 * the last five count.
 */
#include "runtime/data/text/bpe_vocabulary.h"
#include "tests/fuzz/input.h"

#include <string.h>

static pt_status check_tokens(void *bpe, const int32_t *tokens, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (!pt_bpe_token_bytes(bpe, tokens[i], &(int){0}))
            abort();
    return PT_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    pt_bpe_files files = {0};
    pt_file text = {0};
    pt_file *parts[] = {&files.tokenizer,    &text,           &files.vocabulary, &files.merges,
                        &files.added_tokens, &files.settings, &files.word_pieces};
    size_t start = 0;
    for (int i = 0; i < PT_LENGTH(parts) && start < size; i++) {
        size_t length = strnlen((const char *)bytes + start, size - start);
        *parts[i] = (pt_file){.bytes = bytes + start, .size = (int64_t)length};
        start += length + 1;
    }
    pt_bpe *bpe = NULL;
    if (pt_bpe_create(&files, &bpe) == PT_OK) {
        pt_bpe_fingerprint(bpe);
        if (pt_bpe_encode(bpe, (const char *)text.bytes, text.size, check_tokens, bpe) == PT_FAILED)
            abort();
    }
    pt_bpe_close(bpe);
    return 0;
}
