/* Whatever the archive, a member that is found lies within it. */
#include "runtime/io/formats/tar.h"
#include "tests/fuzz/input.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    pt_file archive = {.bytes = bytes, .size = (int64_t)size};
    pt_range member;
    if (pt_tar_find(&archive, "test_batch.bin", &member) == PT_OK &&
        (member.first < 0 || member.count < 0 || member.first + member.count > archive.size))
        abort();
    return 0;
}
