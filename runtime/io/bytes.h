/* Reading the fields of binary files. */
#pragma once

#include "runtime/io/file.h"

#include <string.h>

/* False where the file has no room for them. */
PT_INLINE bool pt_bytes_match(const pt_file *file, int64_t offset, const char *bytes, int count) {
    return offset >= 0 && offset + count <= file->size &&
           memcmp(file->bytes + offset, bytes, (size_t)count) == 0;
}

/* An unsigned number of up to 4 bytes. */
PT_INLINE int64_t pt_bytes_number(const unsigned char *bytes, int count, bool big_endian) {
    int64_t number = 0;
    for (int i = 0; i < count; i++)
        number = number << 8 | bytes[big_endian ? i : count - 1 - i];
    return number;
}
