/* ptrain devices: what this host has to train on. It makes no context on any GPU. */
#include "launch/cli/commands/commands.h"

#include "launch/report/json_output.h"
#include "runtime/cpu/cpu.h"

#include <string.h>

static pt_phrase list_peers(const pt_gpu_list *list, int index) {
    pt_phrase peers = {""};
    for (int peer = 0; peer < list->count; peer++)
        if (peer != index && list->platform->can_access(index, peer))
            pt_phrase_append(&peers, "%s%d", peers.text[0] ? "," : "", peer);
    return peers.text[0] ? peers : (pt_phrase){"none"};
}

static void print_gpus(const pt_gpu_list *list) {
    int width = (int)strlen("name");
    for (int index = 0; index < list->count; index++)
        width = (int)pt_max(width, (int64_t)strlen(list->gpus[index].name));
    printf("id  nvidia-smi  %-*s  compute  memory used       total  busy  peer access\n", width, "name");
    bool lacks_nvml = false;
    for (int index = 0; index < list->count; index++) {
        const pt_gpu *gpu = &list->gpus[index];
        pt_gpu_usage usage = list->platform->usage(gpu);
        lacks_nvml |= usage.used_bytes < 0;
        printf("%2d  %10s  %-*s  %5d.%d  %11s  %10s  %4s  %s%s\n", index,
               usage.smi_index < 0 ? "?" : pt_text_number(usage.smi_index).text, width, gpu->name, gpu->major,
               gpu->minor, usage.used_bytes < 0 ? "?" : pt_text_bytes(usage.used_bytes).text,
               pt_text_bytes(gpu->total_bytes).text,
               usage.utilisation < 0 ? "?" : pt_phrase_of("%d%%", usage.utilisation).text,
               list_peers(list, index).text, gpu->is_exclusive ? "  (exclusive mode)" : "");
        for (const pt_gpu_process *process = usage.processes; process < usage.processes + usage.process_count;
             process++)
            printf("%16sprocess %d (%s) holds %s\n", "", process->id, process->name[0] ? process->name : "?",
                   process->bytes < 0 ? "some memory" : pt_text_bytes(process->bytes).text);
    }
    if (lacks_nvml)
        printf("A ? is for what only NVML knows, which doesn't answer here.\n");
}

static json_t *known(int64_t number) {
    return number < 0 ? json_null() : json_integer(number);
}

static json_t *gpu_document(const pt_gpu_list *list, int index) {
    const pt_gpu *gpu = &list->gpus[index];
    pt_gpu_usage usage = list->platform->usage(gpu);
    json_t *peers = json_array(), *processes = json_array();
    for (int peer = 0; peer < list->count; peer++)
        if (peer != index && list->platform->can_access(index, peer))
            json_array_append_new(peers, json_integer(peer));
    for (const pt_gpu_process *process = usage.processes; process < usage.processes + usage.process_count;
         process++)
        json_array_append_new(processes, json_pack("{s:i, s:s, s:o}", "pid", process->id, "name",
                                                   process->name, "used_bytes", known(process->bytes)));
    return json_pack("{s:i, s:o, s:s, s:s, s:s, s:o, s:o, s:o, s:b, s:o, s:o}", "id", index,
                     "nvidia_smi_index", known(usage.smi_index), "name", gpu->name, "uuid", gpu->uuid,
                     "compute_capability", pt_phrase_of("%d.%d", gpu->major, gpu->minor).text, "used_bytes",
                     known(usage.used_bytes), "total_bytes", known(gpu->total_bytes), "utilisation",
                     known(usage.utilisation), "exclusive", gpu->is_exclusive, "peers", peers, "processes",
                     processes);
}

pt_status command_devices(const invocation *invocation) {
    pt_cores cores;
    PT_TRY(pt_cores_divide(invocation->world, &cores));
    if (invocation->world->rank != 0)
        return PT_OK;
    pt_gpu_list list;
    pt_gpus_find(PT_DEVICE_AUTO, &list);
    if (invocation->line->json) {
        json_t *gpus = json_array();
        for (int index = 0; index < list.count; index++)
            json_array_append_new(gpus, gpu_document(&list, index));
        return pt_document_write(json_pack("{s:i, s:o, s:s?, s:{s:s, s:i, s:s}}", "format", 1, "gpus", gpus,
                                           "no_gpu_reason", list.count > 0 ? NULL : list.absence.text, "cpu",
                                           "name", pt_cpu_model().text, "cores", cores.host_cores,
                                           "instruction_sets", pt_cpu_instruction_sets().text),
                                 stdout, false);
    }
    if (list.count > 0)
        print_gpus(&list);
    else
        printf("no GPU to use: %s\n", list.absence.text);
    printf("\ncpu: %s, %s, %s\n", pt_cpu_model().text, pt_text_counted(cores.host_cores, "core").text,
           pt_cpu_instruction_sets().text);
    return PT_OK;
}
