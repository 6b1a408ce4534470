/* ptrain doctor: runs the self-tests on the user's own workers, and prints a report fit for a bug report. */
#include "launch/cli/commands/commands.h"

#include "launch/report/json_output.h"
#include "launch/report/versions.h"
#include "launch/selftest/selftest.h"
#include "parallel/comm/nccl/transport.h"
#include "runtime/cpu/cpu.h"

#include <string.h>
#include <unistd.h>

#define PATIENCE 60.0 /* seconds, unless device.timeout is set: nothing here takes more than a few */

/* Every worker keeps the report, since any may be the one that is left to print it. */
typedef struct {
    const invocation *invocation;
    pt_world *world;
    pt_device_options options;
    pt_placement placement;
    pt_device device;
    json_t *facts, *checks;
    int failures;
} doctor;

static bool prints_lines(const doctor *doctor) {
    return doctor->world->rank == 0 && !doctor->invocation->line->json;
}

static void add_fact(doctor *doctor, const char *name, const char *text) {
    json_object_set_new(doctor->facts, name, json_string(text));
    if (prints_lines(doctor))
        printf("%-12s %s\n", name, text);
    fflush(stdout);
}

static void hear_notice(void *context, const char *line) {
    doctor *doctor = context;
    json_t *earlier = json_object_get(doctor->facts, "note");
    add_fact(doctor, earlier ? pt_phrase_of("note %d", (int)json_object_size(doctor->facts)).text : "note",
             line);
}

static void list_versions(doctor *doctor) {
    json_t *versions = pt_document_versions(
               doctor->options.type != PT_DEVICE_CPU ? pt_platform_of(doctor->options.type) : NULL),
           *text;
    const char *topic;
    json_object_foreach (versions, topic, text)
        add_fact(doctor, topic, json_string_value(text));
    json_decref(versions);
    for (char **variable = environ; *variable; variable++)
        if (strncmp(*variable, "NCCL_", strlen("NCCL_")) == 0 ||
            strncmp(*variable, "CUDA_VISIBLE_DEVICES=", strlen("CUDA_VISIBLE_DEVICES=")) == 0)
            add_fact(doctor, pt_phrase_of("%.*s", (int)strcspn(*variable, "="), *variable).text,
                     *variable + strcspn(*variable, "=") + 1);
}

static pt_status list_workers(doctor *doctor) {
    pt_world *world = doctor->world;
    pt_phrase own = pt_phrase_of("%s on %s: %s", doctor->device.name, world->host, doctor->device.model),
              *all;
    PT_NEW(all, world->size);
    pt_status status = pt_world_all_gather(world, &own, sizeof own, all);
    for (int rank = 0; rank < world->size && status == PT_OK; rank++)
        add_fact(doctor, pt_phrase_of("worker %d", rank).text, all[rank].text);
    free(all);
    return status;
}

static void print_verdict(const doctor *doctor) {
    pt_phrase verdict =
        doctor->failures == 0
            ? pt_phrase_of("all %d checks passed", (int)json_array_size(doctor->checks))
            : pt_phrase_of("%s failed, so don't trust a run here; paste this report into a bug report",
                           pt_text_counted(doctor->failures, "check").text);
    if (doctor->invocation->line->json)
        pt_document_write(json_pack("{s:i, s:b, s:s, s:O, s:O}", "format", 1, "passed", doctor->failures == 0,
                                    "verdict", verdict.text, "facts", doctor->facts, "checks",
                                    doctor->checks),
                          stdout, false);
    else
        printf("\nverdict: %s\n", verdict.text);
}

/* A failure that the other workers don't know of, such as a stall, ends the examination here. */
static void record(doctor *doctor, const char *name, pt_status status, const char *detail) {
    pt_world *world = doctor->world;
    bool is_alone = status != PT_OK && !world->failed_together;
    if (is_alone && world->size > 1)
        pt_error_prefix("worker %d on %s", world->rank, world->host);
    detail = status == PT_OK ? detail : pt_error_message();
    doctor->failures += status != PT_OK;
    json_array_append_new(doctor->checks, json_pack("{s:s, s:b, s:s}", "name", name, "passed",
                                                    status == PT_OK, "detail", detail));
    if (prints_lines(doctor) || (is_alone && !doctor->invocation->line->json))
        printf("%s%-6s %s%s%s\n", json_array_size(doctor->checks) == 1 ? "\n" : "",
               status == PT_OK ? "ok" : "FAILED", name, *detail ? ": " : "", detail);
    fflush(stdout);
    world->failed_together = false;
    if (is_alone) {
        print_verdict(doctor);
        pt_world_abort(world, PT_FAILED);
    }
}

static void check_transfers(doctor *doctor) {
    pt_communicator communicator;
    pt_status status = pt_placement_connect(&doctor->placement, &communicator, doctor->world, &doctor->device,
                                            pt_mesh_of_replicas(doctor->world->size), (pt_transfer_needs){0});
    record(doctor, pt_phrase_of("connecting over %s", doctor->placement.transport->name).text, status, "");
    for (int i = 0; i < pt_transfer_check_count() && status == PT_OK; i++)
        record(doctor, pt_phrase_of("transfer %s", pt_transfer_check_name(i)).text,
               pt_transfer_check_run(i, &communicator), "");
    pt_communicator_close(&communicator);
}

static pt_status open_device(doctor *doctor) {
    const pt_placement *placement = &doctor->placement;
    PT_TRY(pt_placement_choose(&doctor->placement, doctor->world, &doctor->options,
                               &(pt_listener){hear_notice, doctor}));
    PT_TRY(pt_world_agree(doctor->world,
                          pt_device_open(&doctor->device, placement->backend, placement->request)));
    return list_workers(doctor);
}

/* Each kind of check builds on the one before, so a failure leaves the later kinds out. Returns the exit
 * status. */
static pt_status examine(doctor *doctor) {
    pt_world *world = doctor->world;
    list_versions(doctor);
    pt_status opened = open_device(doctor);
    record(doctor, "opening the devices", opened, "");
    for (int i = 0; i < pt_kernel_check_count() && opened == PT_OK; i++) {
        pt_status status = pt_world_agree(world, pt_kernel_check_run(i, world, &doctor->device));
        bool lacks_library = status == PT_REFUSED; /* which only some models need */
        record(doctor, pt_phrase_of("kernel %s", pt_kernel_check_name(i)).text,
               lacks_library ? PT_OK : status,
               lacks_library ? pt_phrase_of("not run: %s", pt_error_message()).text : "");
    }
    if (doctor->failures == 0 && world->size > 1)
        check_transfers(doctor);
    pt_device_close(&doctor->device);
    static const pt_mode modes[] = {PT_MODE_DATA, PT_MODE_MODEL, PT_MODE_TENSOR};
    for (int i = 0; i < PT_LENGTH(modes) - (world->size == 1) && doctor->failures == 0; i++) {
        pt_mode mode = modes[i];
        double difference = 0;
        pt_status status = pt_layout_check(world, &doctor->options, mode, &difference);
        record(doctor, pt_phrase_of("training in %s mode", pt_mode_names[mode]).text, status,
               pt_phrase_of("losses within %.1g of one CPU worker's", difference).text);
    }
    if (doctor->failures == 0) {
        pt_status status = pt_pieces_check(world, &doctor->options);
        bool is_moot = status == PT_REFUSED && strstr(pt_error_message(), "unlike devices");
        world->failed_together &= !is_moot;
        record(doctor, "training in pieces", is_moot ? PT_OK : status,
               is_moot ? "not tried, since the devices are unlike" : "the same bits under other layouts");
    }
    return opened != PT_OK ? opened : doctor->failures > 0 ? PT_FAILED : PT_OK;
}

pt_status command_doctor(const invocation *invocation) {
    doctor doctor = {.invocation = invocation,
                     .world = invocation->world,
                     .options = invocation->config->device,
                     .facts = json_object(),
                     .checks = json_array()};
    if (!pt_config_text(invocation->config, "device", "timeout"))
        doctor.options.timeout = PATIENCE;
    pt_status status = examine(&doctor);
    if (doctor.world->rank == 0)
        print_verdict(&doctor);
    json_decref(doctor.facts);
    json_decref(doctor.checks);
    doctor.world->failed_together = status != PT_OK;
    if (status ==
        PT_FAILED) /* the verdict has said it, and Open MPI 5 may splice a further line into the report */
        pt_error_set("%s", "");
    return status;
}
