#include "launch/run/model_files.h"

#include "launch/job/adapter_config.h"
#include "runtime/io/atomic_file.h"

#include "launch/job/image_processor.h"
#include <string.h>

pt_status pt_model_files_write_one(const char *folder, const char *name, const json_t *content) {
    if (!content)
        return PT_OK;
    pt_atomic_file atomic = {0};
    pt_status status = pt_atomic_file_open(&atomic, pt_path_in(folder, name).text);
    if (status == PT_OK && json_is_string(content))
        fwrite(json_string_value(content), 1, json_string_length(content), atomic.stream);
    else if (status == PT_OK &&
             json_dumpf(content, atomic.stream, JSON_INDENT(2) | JSON_REAL_PRECISION(15)) == 0)
        fputc('\n', atomic.stream);
    if (status == PT_OK)
        status = pt_atomic_file_commit(&atomic);
    pt_atomic_file_close(&atomic);
    return status;
}

#define NAME(name) name,

static const char *const names[] = {PT_FOR_EACH_TOKENIZER_FILE(NAME)};

bool pt_model_files_has_name(const char *name) {
    for (int i = 0; i < PT_LENGTH(names); i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return strcmp(name, "config.json") == 0 || strcmp(name, "generation_config.json") == 0 ||
           strcmp(name, PT_ADAPTER_CONFIG_NAME) == 0 || strcmp(name, PT_PROCESSOR_NAME) == 0;
}

pt_status pt_model_files_write(const pt_model_files *files, const char *folder) {
    for (int i = 0; i < PT_LENGTH(names) && files->tokenizer_folder; i++) {
        pt_path original = pt_path_in(files->tokenizer_folder, names[i]);
        if (pt_file_exists(original.text))
            PT_TRY(pt_file_copy(original.text, pt_path_in(folder, names[i]).text));
    }
    const pt_model_documents *documents = &files->documents;
    PT_TRY(pt_model_files_write_one(folder, "chat_template.jinja", files->chat_template));
    PT_TRY(pt_model_files_write_one(folder, "generation_config.json", documents->generation));
    PT_TRY(pt_model_files_write_one(folder, PT_PROCESSOR_NAME, documents->processor));
    if (!documents->adapter) /* beside a config.json, transformers would look for the base in this folder */
        return pt_model_files_write_one(folder, "config.json", documents->model);
    json_t *for_peft = json_copy(documents->adapter);
    json_object_del(for_peft, PT_ADAPTER_QUANTISATION);
    pt_status status = pt_model_files_write_one(folder, PT_ADAPTER_CONFIG_NAME, for_peft);
    json_decref(for_peft);
    return status;
}
