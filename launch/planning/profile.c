#include "launch/planning/profile.h"

#include "launch/config/install_paths.h"
#include "launch/planning/data_sheets.h"
#include "runtime/io/unicode.h"

#include <math.h>
#include <string.h>

enum { FORMAT = 1, MOST_DEVICES = 65536 };

#define USUAL_LAUNCH_SECONDS 5e-6

typedef struct {
    pt_profile *profile;
    pt_precision precision;
    bool lacks_precision;
} reader;

static pt_status check_keys(json_t *object, const char *const *known) {
    if (!json_is_object(object))
        return PT_REFUSE("%s", object ? "it must be an object, in { }" : "it is missing");
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        int index;
        PT_TRY_AT(pt_parse_choice(key, known, &index), "unknown key");
        if (strcmp(key, known[index]) != 0)
            return PT_REFUSE("write the key '%s' as '%s'", key, known[index]);
    }
    return PT_OK;
}

/* `*number` stays as it is if the key is absent, unless that would leave it 0. */
static pt_status read_number(const json_t *object, const char *key, pt_bounds bounds, double *number) {
    const json_t *value = json_object_get(object, key);
    if (!value)
        return *number > 0 ? PT_OK : PT_REFUSE("%s is missing", key);
    if (!json_is_number(value))
        return PT_REFUSE("%s must be a number, without quotes", key);
    return PT_AT(pt_parse_real(pt_phrase_of("%.15g", json_number_value(value)).text, bounds, number), "%s",
                 key);
}

/* The bounds catch a figure in the wrong unit, such as 900 for 900 GB/s. */
static pt_status read_rate(const json_t *object, const char *key, double *rate) {
    PT_TRY(read_number(object, key, (pt_bounds){0, 1e21}, rate));
    return *rate >= 1e4
               ? PT_OK
               : PT_REFUSE("%s is %g; give it for each second, without a prefix, as in 9e11", key, *rate);
}

static pt_status read_seconds(const json_t *object, const char *key, double *seconds) {
    PT_TRY(read_number(object, key, (pt_bounds){0, INFINITY}, seconds));
    return *seconds < 1 ? PT_OK : PT_REFUSE("%s is %g; give it in seconds, as in 5e-6", key, *seconds);
}

static pt_status read_count(const json_t *object, const char *key, int *count) {
    double number = 1;
    PT_TRY(read_number(object, key, (pt_bounds){1, MOST_DEVICES}, &number));
    *count = (int)number;
    return number == *count ? PT_OK : PT_REFUSE("%s must be a whole number", key);
}

static pt_status read_flops(reader *reader, const json_t *device, double *flops) {
    json_t *by_precision = json_object_get(device, "flops");
    if (!json_is_object(by_precision))
        return read_rate(device, "flops", flops);
    PT_TRY_AT(check_keys(by_precision, pt_precision_names), "flops");
    for (const char *const *each = pt_precision_names; *each; each++)
        if (json_object_get(by_precision, *each))
            PT_TRY_AT(read_rate(by_precision, *each, &(double){0}), "flops");
    const char *name = pt_precision_names[reader->precision];
    if (!json_object_get(by_precision, name) && json_object_size(by_precision) > 0) {
        reader->lacks_precision = true;
        name = json_object_get(by_precision, "fp32") ? "fp32"
                                                     : json_object_iter_key(json_object_iter(by_precision));
    }
    return PT_AT(read_rate(by_precision, name, flops), "flops");
}

static pt_status read_device(reader *reader, json_t *document, pt_profile_device *device) {
    PT_TRY(check_keys(document, (const char *[]){"count", "type", "name", "threads", "memory", "flops",
                                                 "memory_bandwidth", "launch_seconds", NULL}));
    const json_t *memory = json_object_get(document, "memory"), *type = json_object_get(document, "type");
    const char *name = json_string_value(json_object_get(document, "name"));
    int index = 1;
    if (type)
        PT_TRY_AT(pt_parse_choice(json_is_string(type) ? json_string_value(type) : "",
                                  pt_device_type_names + PT_DEVICE_CPU, &index),
                  "type");
    *device = (pt_profile_device){.platform = index > 0 ? pt_platform_of(PT_DEVICE_CPU + index) : NULL,
                                  .speeds.launch_seconds = USUAL_LAUNCH_SECONDS};
    snprintf(device->name, sizeof device->name, "%s",
             name && strlen(name) < sizeof device->name ? name : "unnamed");
    if (!json_is_string(memory) && !json_is_number(memory))
        return PT_REFUSE("it needs its memory, as in \"memory\": \"80GB\"");
    PT_TRY_AT(pt_parse_size(json_is_string(memory) ? json_string_value(memory)
                                                   : pt_phrase_of("%.0f", json_number_value(memory)).text,
                            &device->memory),
              "memory");
    PT_TRY(read_count(document, "threads", &device->threads));
    PT_TRY(read_flops(reader, document, &device->speeds.flops));
    PT_TRY(read_rate(document, "memory_bandwidth", &device->speeds.bandwidth));
    return read_seconds(document, "launch_seconds", &device->speeds.launch_seconds);
}

static pt_status add_devices(reader *reader, json_t *document) {
    pt_profile *profile = reader->profile;
    pt_profile_device device;
    int count;
    PT_TRY(read_device(reader, document, &device));
    PT_TRY(read_count(document, "count", &count));
    if (profile->count > 0 && profile->devices[0].platform != device.platform)
        return PT_REFUSE("a job runs on GPUs or on CPUs, never on both");
    if (profile->count + count > MOST_DEVICES)
        return PT_REFUSE("that makes more than %d devices", MOST_DEVICES);
    for (device.host = profile->host_count; count > 0; count--) {
        PT_GROW(profile->devices, profile->count);
        profile->devices[profile->count++] = device;
    }
    return PT_OK;
}

static pt_status add_hosts(reader *reader, json_t *document) {
    int count;
    PT_TRY(check_keys(document, (const char *[]){"count", "devices", NULL}));
    PT_TRY(read_count(document, "count", &count));
    const json_t *devices = json_object_get(document, "devices");
    if (json_array_size(devices) == 0)
        return PT_REFUSE("it needs a list of devices, in [ ]");
    for (; count > 0; count--, reader->profile->host_count++)
        for (size_t i = 0; i < json_array_size(devices); i++)
            PT_TRY_AT(add_devices(reader, json_array_get(devices, i)), "devices[%zu]", i);
    return PT_OK;
}

static pt_status read_link(json_t *document, pt_link *link) {
    if (!document)
        return PT_OK;
    PT_TRY(check_keys(document, (const char *[]){"latency", "bandwidth", "sum_bandwidth", NULL}));
    PT_TRY(read_seconds(document, "latency", &link->latency));
    PT_TRY(read_rate(document, "bandwidth", &link->bandwidth));
    link->sum_bandwidth = link->bandwidth;
    return read_rate(document, "sum_bandwidth", &link->sum_bandwidth);
}

static pt_status read_document(reader *reader, json_t *document) {
    int format;
    PT_TRY(read_count(document, "format", &format));
    if (format > FORMAT)
        return PT_REFUSE("it has the format version %d, and this ptrain reads up to %d", format, FORMAT);
    PT_TRY(check_keys(document, (const char *[]){"format", "hosts", "within_host", "between_hosts", NULL}));
    const json_t *hosts = json_object_get(document, "hosts");
    if (json_array_size(hosts) == 0)
        return PT_REFUSE("it needs a list of hosts, in [ ]; %s has an example",
                         pt_install_path("docs/balance.md").text);
    for (size_t i = 0; i < json_array_size(hosts); i++)
        PT_TRY_AT(add_hosts(reader, json_array_get(hosts, i)), "hosts[%zu]", i);
    PT_TRY_AT(read_link(json_object_get(document, "within_host"), &reader->profile->within_host),
              "within_host");
    return PT_AT(read_link(json_object_get(document, "between_hosts"), &reader->profile->between_hosts),
                 "between_hosts");
}

static pt_status read_file(reader *reader, const char *path) {
    char *text = NULL;
    PT_TRY(pt_text_file_read(path, &text));
    json_error_t error;
    json_t *document = json_loads(text, JSON_REJECT_DUPLICATES, &error);
    free(text);
    pt_status status = document ? read_document(reader, document)
                                : PT_REFUSE("line %d: it isn't JSON: %s", error.line, error.text);
    json_decref(document);
    return status;
}

/* No kernel reaches a data sheet's peaks. These are the shares that good ones are taken to reach. */
static pt_status fill_from_sheet(pt_profile *profile, const pt_data_sheet *sheet, pt_precision precision) {
    enum { GPUS_IN_A_HOST = 8 };
    const double of_flops = 0.6267, of_bandwidth = 0.7761, of_memory = 0.95, of_link = 0.8;
    pt_profile_device device = {.platform = pt_platform_of(PT_DEVICE_AUTO),
                                .threads = 1,
                                .memory = (int64_t)(of_memory * sheet->gibibytes * PT_GIB),
                                .speeds = {of_flops * 1e12 * sheet->teraflops[precision],
                                           of_bandwidth * 1e12 * sheet->memory_terabytes,
                                           USUAL_LAUNCH_SECONDS}};
    snprintf(device.name, sizeof device.name, "%s", sheet->title);
    PT_NEW(profile->devices, GPUS_IN_A_HOST);
    while (profile->count < GPUS_IN_A_HOST)
        profile->devices[profile->count++] = device;
    double link = of_link * 1e9 * sheet->link_gigabytes;
    profile->within_host = (pt_link){1e-5, link, link};
    profile->host_count = 1;
    profile->is_from_data_sheet = true;
    return PT_OK;
}

pt_status pt_profile_read(pt_profile *profile, const char *path, pt_precision precision,
                          const pt_listener *listener) {
    reader reader = {profile, precision};
    *profile = (pt_profile){0};
    if (!pt_file_exists(path) && pt_data_sheet_named(path))
        return fill_from_sheet(profile, pt_data_sheet_named(path), precision);
    if (!pt_file_exists(path) && !strpbrk(path, "./"))
        return PT_REFUSE(
            "--machine %s: there is no such file, and the GPUs that ptrain has a profile of are %s", path,
            pt_data_sheet_names().text);
    PT_TRY_AT(read_file(&reader, path), "%s", path);
    if (reader.lacks_precision)
        pt_notify(listener, "%s lists no flops for %s, so another precision's stand in", path,
                  pt_precision_names[precision]);
    return PT_OK;
}

void pt_profile_destroy(pt_profile *profile) {
    free(profile->devices);
    *profile = (pt_profile){0};
}

static void add_link(json_t *document, const char *name, pt_link link) {
    if (link.bandwidth > 0)
        json_object_set_new(document, name,
                            json_pack("{s:f, s:f, s:f}", "latency", link.latency, "bandwidth", link.bandwidth,
                                      "sum_bandwidth", link.sum_bandwidth));
}

json_t *pt_profile_document(const pt_cost_model *costs, pt_precision precision,
                            const pt_worker_report *workers) {
    json_t *hosts = json_array(), *by_name = json_object(),
           *document = json_pack("{s:i, s:o}", "format", FORMAT, "hosts", hosts);
    for (int rank = 0; rank < costs->worker_count; rank++) {
        const pt_worker_report *worker = &workers[rank];
        pt_speeds speeds = costs->workers[rank].speeds;
        if (!json_object_get(by_name, worker->host)) {
            json_object_set_new(by_name, worker->host, json_array());
            json_array_append_new(hosts,
                                  json_pack("{s:O}", "devices", json_object_get(by_name, worker->host)));
        }
        json_array_append_new(
            json_object_get(by_name, worker->host),
            json_pack("{s:s, s:s, s:i, s:I, s:{s:f}, s:f, s:f}", "type",
                      pt_phrase_of("%.*s", (int)strcspn(worker->device, ":"), worker->device).text, "name",
                      worker->device_model, "threads", worker->threads, "memory",
                      (json_int_t)pt_max(worker->budget.bytes, PT_MIB), "flops",
                      pt_precision_names[precision], speeds.flops, "memory_bandwidth", speeds.bandwidth,
                      "launch_seconds", speeds.launch_seconds));
    }
    json_decref(by_name);
    add_link(document, "within_host", costs->within_host);
    add_link(document, "between_hosts", costs->between_hosts);
    return document;
}
