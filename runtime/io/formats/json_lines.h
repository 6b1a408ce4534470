/* JSONL: an object on each line. */
#pragma once

#include "runtime/io/file.h"
#include "runtime/io/formats/json.h"

typedef struct {
    const char *next, *end, *text;
    int64_t size, number; /* of the line at `text` */
} pt_json_lines;

/* By its name, or by most of its first lines. */
bool pt_json_lines_recognise(const char *path, const pt_file *file);
pt_json_lines pt_json_lines_of(const pt_file *file);
bool pt_json_lines_next(pt_json_lines *lines); /* that isn't blank */
/* The caller drops the object, even after a refusal. */
pt_status pt_json_lines_parse(const pt_json_lines *lines, json_t **object);
pt_phrase pt_json_list_fields(json_t *object); /* for a message */
