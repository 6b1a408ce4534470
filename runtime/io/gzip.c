#include "runtime/io/gzip.h"

#include "runtime/io/bytes.h"
#include "runtime/io/spill.h"

#include <errno.h>
#include <sys/stat.h>
#include <zlib.h>

/* Only both together are refused: a small file of zeros packs a thousandfold, and is harmless. */
#define ALWAYS_UNPACKED (128 * PT_MIB)
enum { MOST_EXPANSION = 500 };

static pt_status copy_content(gzFile packed, FILE *content) {
    unsigned char piece[64 << 10];
    int error;
    for (int64_t size = 0, count; !ferror(content) && (count = gzread(packed, piece, sizeof piece)) > 0;) {
        size += (int64_t)fwrite(piece, 1, (size_t)count, content);
        if (size > ALWAYS_UNPACKED && gzoffset(packed) >= 0 && size / MOST_EXPANSION > gzoffset(packed))
            return PT_REFUSE("it unpacks to over %s and %d times its size; if that is right, gunzip it first",
                             pt_text_bytes(ALWAYS_UNPACKED).text, MOST_EXPANSION);
    }
    const char *detail = gzerror(packed, &error);
    return error == Z_OK          ? PT_OK
           : error == Z_BUF_ERROR ? PT_REFUSE("the file is cut off: its gzip data end early")
                                  : PT_REFUSE("its gzip data are damaged (%s)", detail);
}

static pt_status write_content(void *path, FILE *content) {
    gzFile packed = gzopen(path, "rbe");
    if (!packed)
        return PT_REFUSE("%s", strerror(errno));
    pt_status status = copy_content(packed, content);
    gzclose(packed);
    return status;
}

pt_status pt_gzip_read(const char *path, pt_file *file) {
    struct stat facts;
    if (stat(path, &facts) == 0 && S_ISFIFO(facts.st_mode)) /* gzread passes on what isn't packed */
        return pt_spill(0, write_content, (void *)path, file);
    PT_TRY(pt_file_read(path, file));
    return pt_bytes_match(file, 0, "\x1F\x8B\x08", 3)
               ? pt_spill_replace(file, "gunzip", write_content, (void *)path)
               : PT_OK;
}
