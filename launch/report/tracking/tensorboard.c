#include "launch/report/tracking/tensorboard.h"

#include <errno.h>
#include <fnmatch.h>
#include <string.h>
#include <time.h>

/* Field numbers of Event, Summary, Summary.Value and SessionLog, and wire types. */
enum {
    WALL_TIME = 1,
    STEP = 2,
    FILE_VERSION = 3,
    SUMMARY = 5,
    SESSION_LOG = 7,
    VALUE = 1,
    TAG = 1,
    SIMPLE_VALUE = 2,
    STATUS = 1,
    START = 1
};
enum { VARINT = 0, FIXED_64 = 1, COUNTED = 2, FIXED_32 = 5 };

/* A line's few short tags fit. */
typedef struct {
    unsigned char bytes[1024];
    size_t size;
} message;

static void put_bytes(message *message, const void *bytes, size_t size) {
    memcpy(message->bytes + message->size, bytes, size);
    message->size += size;
}

static void put_varint(message *message, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        message->bytes[message->size++] = (unsigned char)(value | 0x80);
    message->bytes[message->size++] = (unsigned char)value;
}

static void put_field(message *message, unsigned field, unsigned wire_type, const void *bytes, size_t size) {
    put_varint(message, field << 3 | wire_type);
    if (wire_type == COUNTED)
        put_varint(message, size);
    put_bytes(message, bytes, size);
}

static void put_integer(message *message, unsigned field, int64_t value) {
    put_varint(message, field << 3 | VARINT);
    put_varint(message, (uint64_t)value);
}

/* CRC-32C, rotated and offset as the format has it. */
static uint32_t masked_checksum(const void *data, size_t size) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc ^= ((const unsigned char *)data)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78U : 0);
    }
    crc = ~crc;
    return (crc >> 15 | crc << 17) + 0xA282EAD8U;
}

static pt_status write_event(FILE *events, int64_t step, unsigned field, const void *content, size_t size) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    message event = {0};
    put_field(&event, WALL_TIME, FIXED_64, &(double){(double)now.tv_sec + 1e-9 * (double)now.tv_nsec},
              sizeof(double));
    put_integer(&event, STEP, step);
    put_field(&event, field, COUNTED, content, size);
    uint64_t length = event.size;
    fwrite(&length, sizeof length, 1, events);
    fwrite(&(uint32_t){masked_checksum(&length, sizeof length)}, sizeof(uint32_t), 1, events);
    fwrite(event.bytes, 1, event.size, events);
    fwrite(&(uint32_t){masked_checksum(event.bytes, event.size)}, sizeof(uint32_t), 1, events);
    return fflush(events) == 0 ? PT_OK : PT_FAIL("can't write TensorBoard's events: %s", strerror(errno));
}

pt_status pt_tensorboard_open(FILE **events, const char *folder, const char *host, int64_t steps_done) {
    static const char version[] = "brain.Event:2";
    struct timespec now; /* readers take the files in the order of their names */
    clock_gettime(CLOCK_REALTIME, &now);
    pt_path path = pt_path_in(folder, pt_phrase_of("events.out.tfevents.%010lld.%09ld.%s.ptrain",
                                                   (long long)now.tv_sec, now.tv_nsec, host)
                                          .text);
    *events = fopen(path.text, "we");
    if (!*events)
        return PT_FAIL("can't write %s: %s", path.text, strerror(errno));
    message start = {0};
    put_integer(&start, STATUS, START);
    PT_TRY(write_event(*events, 0, FILE_VERSION, version, strlen(version)));
    return write_event(*events, steps_done + 1, SESSION_LOG, start.bytes, start.size);
}

pt_status pt_tensorboard_write(FILE *events, json_t *line) {
    message summary = {0};
    const char *name;
    json_t *figure;
    json_object_foreach (line, name, figure) {
        if (!json_is_real(figure))
            continue;
        message value = {0};
        pt_phrase tag = pt_phrase_of("%s/%s", json_string_value(json_object_get(line, "event")), name);
        put_field(&value, TAG, COUNTED, tag.text, strlen(tag.text));
        put_field(&value, SIMPLE_VALUE, FIXED_32, &(float){(float)json_real_value(figure)}, sizeof(float));
        put_field(&summary, VALUE, COUNTED, value.bytes, value.size);
    }
    return write_event(events, json_integer_value(json_object_get(line, "step")), SUMMARY, summary.bytes,
                       summary.size);
}

bool pt_tensorboard_is_our_file(const char *name) {
    return fnmatch("events.out.tfevents.*.ptrain", name, 0) == 0;
}
