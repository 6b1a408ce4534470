#include "launch/planning/data_sheets.h"

#include <fnmatch.h>
#include <string.h>
#include <strings.h>

/* The first pattern that matches holds. */
/* clang-format off */
static const pt_data_sheet sheets[] = {
    /*                                                  GiB   fp32  tf32   bf16   fp16    TB/s   GB/s */
    {NULL,      "*H100 PCIe*",   "NVIDIA H100 PCIe",     80, {51.2, 378,   756,   756},   2,     64},
    {NULL,      "*H100 NVL*",    "NVIDIA H100 NVL",      94, {60,   417.5, 835.5, 835.5}, 3.9,   300},
    {"h100",    "* H100*",       "NVIDIA H100 SXM",      80, {67,   494.7, 989.4, 989.4}, 3.35,  450},
    {NULL,      "*H200 NVL*",    "NVIDIA H200 NVL",     141, {60,   417.5, 835.5, 835.5}, 4.8,   450},
    {NULL,      "* H200*",       "NVIDIA H200 SXM",     141, {67,   494.7, 989.4, 989.4}, 4.8,   450},
    {NULL,      "*A100[- ]*40GB", "NVIDIA A100 40GB",    40, {19.5, 156,   312,   312},   1.555, 300},
    {"a100",    "*A100[- ]*80GB*", "NVIDIA A100 SXM 80GB", 80, {19.5, 156,   312,   312},   2.039, 300},
    {"rtx4090", "*RTX 4090",     "NVIDIA GeForce RTX 4090", 24, {82.6, 82.6,  165.2, 165.2}, 1.008, 32},
};
/* clang-format on */

const pt_data_sheet *pt_data_sheet_of(const char *model) {
    for (const pt_data_sheet *sheet = sheets; sheet < sheets + PT_LENGTH(sheets); sheet++)
        if (fnmatch(sheet->pattern, model, 0) == 0)
            return strstr(model, " MIG ") ? NULL : sheet; /* a slice has some part of the card */
    return NULL;
}

const pt_data_sheet *pt_data_sheet_named(const char *name) {
    for (const pt_data_sheet *sheet = sheets; sheet < sheets + PT_LENGTH(sheets); sheet++)
        if (sheet->name && strcasecmp(sheet->name, name) == 0)
            return sheet;
    return NULL;
}

pt_phrase pt_data_sheet_names(void) {
    pt_phrase names = {""};
    for (const pt_data_sheet *sheet = sheets; sheet < sheets + PT_LENGTH(sheets); sheet++)
        if (sheet->name)
            pt_phrase_append(&names, "%s%s", names.text[0] ? ", " : "", sheet->name);
    return names;
}
