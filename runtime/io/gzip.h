/* Unpacking gzip, which is known by its content. */
#pragma once

#include "runtime/io/file.h"

bool pt_gzip_recognise(const pt_file *file);
pt_status pt_gzip_unpack(pt_file *file); /* replaces it with its content */
