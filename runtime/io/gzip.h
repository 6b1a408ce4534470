/* Reading a file of data, which may be gzipped. */
#pragma once

#include "runtime/io/file.h"

/* As pt_file_read, but it unpacks what is gzip by its content. */
pt_status pt_gzip_read(const char *path, pt_file *file);
