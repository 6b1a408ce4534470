/* Any bytes, as the header of a safetensors file, with the metadata that ptrain keeps there. */
#include "runtime/io/formats/safetensors.h"
#include "tests/fuzz/input.h"

#include <string.h>

enum { DATA_BYTES = 16 };

/* Unless they begin with a length, they get the right one, which a fuzzer would rarely find. */
static void write_weights(const uint8_t *bytes, size_t size) {
    size_t start = size > 0 && bytes[0] == '{' ? sizeof(uint64_t) : 0,
           total = start + size + (start ? DATA_BYTES : 0);
    uint8_t *whole = calloc(total + 1, 1);
    memcpy(whole, &(uint64_t){size}, start);
    memcpy(whole + start, bytes, size);
    write_input("input.safetensors", whole, total);
    free(whole);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    write_weights(bytes, size);
    pt_safetensors file = {0};
    bool is_open = pt_safetensors_open(&file, "input.safetensors") == PT_OK;
    for (int i = 0; i < file.count && is_open; i++)
        pt_array_fingerprint(&file.tensors[i].array);
    json_t *metadata = is_open ? json_loads(pt_safetensors_metadata(&file), 0, NULL) : NULL;
    static const uint8_t table[] = "a,kind,label\n1,x,cat\n,y,dog\n";
    write_input("input.csv", table, sizeof table - 1);
    if (metadata)
        read_samples(&(pt_data_options){PT_OWN_FILES, "input.csv", .missing = PT_FILL_WITH_MEAN,
                                        .inherited = metadata, .is_trained = true,
                                        .lacks_training_data = true});
    json_decref(metadata);
    pt_safetensors_close(&file);
    return 0;
}
