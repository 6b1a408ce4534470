#include "runtime/io/gzip.h"

#include "runtime/io/spill.h"

#include <zlib.h>

/* Only both together are refused: a small file of zeros packs a thousandfold, and is harmless. */
#define ALWAYS_UNPACKED (128 * PT_MIB)
enum { MOST_EXPANSION = 500 };

static bool starts_member(const unsigned char *bytes, int64_t size) {
    return size >= 2 && bytes[0] == 0x1F && bytes[1] == 0x8B && (size == 2 || bytes[2] == Z_DEFLATED);
}

/* The length of a safetensors header may start alike. Its brace stands where gzip has 0, 2 or 4. */
bool pt_gzip_recognise(const pt_file *file) {
    return file->size > 2 && !(file->size > 8 && file->bytes[8] == '{') &&
           starts_member(file->bytes, file->size);
}

static pt_status inflate_all(z_stream *stream, const pt_file *packed, FILE *content) {
    const unsigned char *end = packed->bytes + packed->size;
    unsigned char piece[64 << 10];
    stream->next_in = (unsigned char *)packed->bytes;
    for (int64_t size = 0; !ferror(content);) {
        stream->avail_in = (uInt)pt_min(end - stream->next_in, PT_GIB);
        stream->next_out = piece;
        stream->avail_out = sizeof piece;
        int result = inflate(stream, Z_NO_FLUSH);
        size += (int64_t)fwrite(piece, 1, (size_t)(stream->next_out - piece), content);
        if (size > ALWAYS_UNPACKED && size / MOST_EXPANSION > stream->next_in - packed->bytes)
            return PT_REFUSE("it unpacks to over %s and %d times its size; if that is right, gunzip it first",
                             pt_text_bytes(ALWAYS_UNPACKED).text, MOST_EXPANSION);
        if (result == Z_STREAM_END && !starts_member(stream->next_in, end - stream->next_in))
            break;
        if (result == Z_STREAM_END) /* another member follows, as pigz and cat leave them */
            result = inflateReset(stream);
        if (result == Z_BUF_ERROR)
            return PT_REFUSE("the file is cut off: its gzip data end early");
        if (result != Z_OK)
            return PT_REFUSE("its gzip data are damaged (%s)", stream->msg ? stream->msg : "no detail");
    }
    return PT_OK;
}

static pt_status write_content(void *packed, FILE *content) {
    z_stream stream = {0};
    if (inflateInit2(&stream, MAX_WBITS + 16) != Z_OK)
        return PT_FAIL("out of host memory");
    pt_status status = inflate_all(&stream, packed, content);
    inflateEnd(&stream);
    return status;
}

pt_status pt_gzip_unpack(pt_file *file) {
    return pt_spill_replace(file, "gunzip", write_content);
}
