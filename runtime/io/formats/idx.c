/* IDX, the format of MNIST: two zero bytes, a type, a rank, and big-endian 32-bit sizes. */
#include "runtime/io/formats/array.h"

static pt_type type_of(unsigned char code) {
    switch (code) {
    case 0x08:
        return PT_U8;
    case 0x09:
        return PT_I8;
    case 0x0B:
        return PT_I16;
    case 0x0C:
        return PT_I32;
    case 0x0D:
        return PT_F32;
    case 0x0E:
        return PT_F64;
    default:
        return PT_TYPE_COUNT;
    }
}

bool pt_idx_recognise(const pt_file *file) {
    return file->size >= 4 && file->bytes[0] == 0 && file->bytes[1] == 0 &&
           type_of(file->bytes[2]) != PT_TYPE_COUNT;
}

pt_status pt_idx_read_header(const pt_file *file, pt_array_header *header) {
    int rank = file->bytes[3];
    if (rank > PT_MAX_RANK)
        return PT_REFUSE("it has %d dimensions; at most %d are supported", rank, PT_MAX_RANK);
    *header = (pt_array_header){.type = type_of(file->bytes[2]),
                                .shape.rank = rank,
                                .header_bytes = 4 + 4 * rank,
                                .big_endian = true};
    if (file->size < header->header_bytes)
        return PT_REFUSE("the file is cut off within its header");
    for (int byte = 0; byte < 4 * rank; byte++)
        header->shape.size[byte / 4] = header->shape.size[byte / 4] << 8 | file->bytes[4 + byte];
    return PT_OK;
}
