/* Any bytes, as .npy, IDX, CIFAR's records, tokens or a text, gzipped or not. The last one chooses how. */
#include "runtime/data/text/chat.h"
#include "tests/fuzz/input.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    int choices = size > 0 ? bytes[--size] : 0;
    char *path = choices & 1 ? "input.bin" : "input";
    write_input(path, bytes, size);
    read_samples(&(pt_data_options){PT_OWN_FILES, path, choices & 2 ? path : NULL, .context = 3,
                                    .has_tokens = choices & 4, .chat = &(pt_chat){0},
                                    .lacks_labels = choices & 8, .lacks_training_data = choices & 8});
    return 0;
}
