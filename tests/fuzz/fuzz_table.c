/* Any bytes, as a table. The last one chooses the keys. */
#include "tests/fuzz/input.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static char *kind[] = {"kind"}, *first[] = {"1"}, *standard[] = {"standard"};
    int choices = size > 0 ? bytes[--size] : 0;
    write_input("input.csv", bytes, size);
    read_samples(
        &(pt_data_options){PT_OWN_FILES, "input.csv", .test = choices & 1 ? "input.csv" : NULL,
                           .validation = choices & 2 ? 0.3 : 0, .categorical = {kind, choices >> 2 & 1},
                           .ignore = {first, choices >> 3 & 1}, .normalize = {standard, choices >> 4 & 1},
                           .missing = choices >> 5 & 1, .label_kind = choices >> 6 & 1,
                           .lacks_labels = choices >> 7, .lacks_training_data = choices >> 7});
    return 0;
}
