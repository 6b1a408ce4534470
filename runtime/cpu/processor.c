#include "runtime/base/linux.h"
#include "runtime/cpu/cpu.h"

#include <string.h>

pt_phrase pt_cpu_model(void) {
    char *name = pt_linux_cpu_field("model name");
    pt_phrase model = pt_phrase_of("%s", name ? name : "CPU");
    free(name);
    return model;
}

pt_phrase pt_cpu_instruction_sets(void) {
    static const struct {
        const char *flag, *name;
    } known[] = {
        {"avx2", "AVX2"},    {"fma", "FMA"},    {"avx512f", "AVX-512"}, {"avx512_bf16", "AVX-512 BF16"},
        {"amx_bf16", "AMX"}, {"asimd", "NEON"}, {"sve", "SVE"},         {"bf16", "BF16"}};
    char *line = pt_linux_cpu_field("flags");
    if (!line)
        line = pt_linux_cpu_field("Features");
    pt_words flags = {0};
    pt_phrase list = {""};
    if (line && pt_words_split(&flags, line, " ") == PT_OK)
        for (int i = 0; i < PT_LENGTH(known); i++)
            for (int j = 0; j < flags.count; j++)
                if (strcmp(flags.items[j], known[i].flag) == 0)
                    pt_phrase_append(&list, "%s%s", list.text[0] ? ", " : "", known[i].name);
    pt_words_destroy(&flags);
    free(line);
    return list.text[0] ? list : (pt_phrase){"baseline"};
}
