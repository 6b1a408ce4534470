#include "runtime/io/formats/tar.h"

#include <string.h>

enum { BLOCK = 512 };

/* Places in a header. */
static const pt_range NAME = {0, 100}, SIZE = {124, 12}, CHECKSUM = {148, 8};
enum { KIND = 156 };

/* Negative if the field holds no octal number. */
static int64_t number_in(const unsigned char *header, pt_range field) {
    const unsigned char *digit = header + field.first, *end = digit + field.count;
    while (digit < end && *digit == ' ')
        digit++;
    int64_t number = -1;
    for (; digit < end && *digit >= '0' && *digit <= '7'; digit++)
        number = 8 * pt_max(number, 0) + (*digit - '0');
    return digit == end || *digit == ' ' || *digit == '\0' ? number : -1;
}

static bool is_header(const unsigned char *block) {
    int64_t sum = 0;
    for (int i = 0; i < BLOCK; i++)
        sum += i >= CHECKSUM.first && i < CHECKSUM.first + CHECKSUM.count ? ' ' : block[i];
    return sum == number_in(block, CHECKSUM) && number_in(block, SIZE) >= 0;
}

static bool is_file_named(const unsigned char *header, const char *name) {
    pt_phrase path = pt_phrase_of("/%.*s", (int)NAME.count, (const char *)header + NAME.first);
    return (header[KIND] == '0' || header[KIND] == '\0') && strcmp(strrchr(path.text, '/') + 1, name) == 0;
}

bool pt_tar_recognise(const pt_file *archive) {
    return archive->size >= BLOCK && is_header(archive->bytes);
}

pt_status pt_tar_find(const pt_file *archive, const char *name, pt_range *member) {
    if (!pt_tar_recognise(archive))
        return PT_REFUSE("this is not a tar archive");
    for (int64_t place = 0; place + BLOCK <= archive->size && archive->bytes[place] != '\0';) {
        const unsigned char *header = archive->bytes + place;
        if (!is_header(header))
            return PT_REFUSE("the archive is damaged at byte %s", pt_text_number(place).text);
        *member = (pt_range){place + BLOCK, number_in(header, SIZE)};
        if (member->count > archive->size - member->first)
            return PT_REFUSE("the archive is cut off");
        if (is_file_named(header, name))
            return PT_OK;
        place = member->first + pt_round_up(member->count, BLOCK);
    }
    return PT_REFUSE("the archive has no %s", name);
}
