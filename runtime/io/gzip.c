#include "runtime/io/gzip.h"

#include "runtime/io/bytes.h"
#include "runtime/io/spill.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

/* Only both together are refused: a small file of zeros packs a thousandfold, and is harmless. */
#define ALWAYS_UNPACKED (128 * PT_MIB)
enum { MOST_EXPANSION = 500 };

static pt_status copy_content(gzFile packed, FILE *content) {
    unsigned char piece[64 << 10];
    int error;
    for (int64_t size = 0, count; !ferror(content) && (count = gzread(packed, piece, sizeof piece)) > 0;) {
        size += (int64_t)fwrite(piece, 1, (size_t)count, content);
        if (size > ALWAYS_UNPACKED && size / MOST_EXPANSION > gzoffset(packed))
            return PT_REFUSE("it unpacks to over %s and %d times its size; if that is right, gunzip it first",
                             pt_text_bytes(ALWAYS_UNPACKED).text, MOST_EXPANSION);
    }
    const char *detail = gzerror(packed, &error), *colon = strrchr(detail, ':'); /* after the descriptor */
    return error == Z_OK          ? PT_OK
           : error == Z_BUF_ERROR ? PT_REFUSE("the file is cut off: its gzip data end early")
                                  : PT_REFUSE("its gzip data are damaged (%s)", colon ? colon + 2 : detail);
}

typedef struct {
    pt_file file;
    const char *path;
} source;

/* A pipe has been read already, so zlib gets a copy of what it held. */
static pt_status write_content(void *context, FILE *content) {
    const source *from = context;
    FILE *stream = from->file.stamp ? fopen(from->path, "re") : tmpfile();
    if (!stream)
        return PT_REFUSE("%s", strerror(errno));
    bool is_ready = from->file.stamp || (fwrite(from->file.bytes, (size_t)from->file.size, 1, stream) == 1 &&
                                         fflush(stream) == 0 && lseek(fileno(stream), 0, SEEK_SET) == 0);
    gzFile packed = is_ready ? gzdopen(dup(fileno(stream)), "rb") : NULL;
    pt_status status = packed ? copy_content(packed, content) : PT_REFUSE("%s", strerror(errno));
    gzclose(packed);
    fclose(stream);
    return status;
}

pt_status pt_gzip_read(const char *path, pt_file *file) {
    PT_TRY(pt_file_read(path, file));
    return pt_bytes_match(file, 0, "\x1F\x8B\x08", 3)
               ? pt_spill_replace(file, "gunzip", write_content, &(source){*file, path})
               : PT_OK;
}
