#include "launch/report/versions.h"

#include "parallel/comm/nccl/transport.h"
#include "runtime/cpu/cpu.h"

#include <sys/utsname.h>

json_t *pt_document_versions(const pt_platform *platform) {
    struct utsname system = {0};
    uname(&system);
    json_t *versions = json_object();
    json_object_set_new(
        versions, "ptrain",
        json_sprintf("%s, %s", PTRAIN_VERSION,
                     (platform ? platform : pt_platform_of(PT_DEVICE_CPU))->describe_build().text));
    json_object_set_new(versions, "system",
                        json_sprintf("%s %s %s", system.sysname, system.release, system.machine));
    json_object_set_new(versions, "processor",
                        json_sprintf("%s (%s)", pt_cpu_model().text, pt_cpu_instruction_sets().text));
    json_object_set_new(
        versions, "libraries",
        json_sprintf("%s, %s", pt_cpu_library_version().text, pt_world_library_version().text));
    if (platform) {
        pt_phrase nccl = {"no NCCL"};
        pt_nccl_find(&(const pt_transport *){NULL}, &nccl);
        json_object_set_new(versions, platform->title,
                            json_sprintf("%s, %s", platform->describe_libraries().text, nccl.text));
    }
    return versions;
}
