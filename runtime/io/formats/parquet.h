/* Parquet, through the helper in launch/parquet, which loads DuckDB's library. */
#pragma once

#include "runtime/base/notice.h"
#include "runtime/io/file.h"

typedef struct {
    bool as_json;     /* lines of JSON; else CSV with a header, which can't hold lists, structs or bytes */
    pt_words ignored; /* columns that may be of those */
    const pt_listener *listener;
} pt_parquet_request;

bool pt_parquet_recognise(const pt_file *file);
/* Replaces the file's content with its rows as text. */
pt_status pt_parquet_convert(const char *path, const pt_parquet_request *request, pt_file *file);
