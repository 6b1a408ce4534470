/* Finding a file in a tar archive. Nothing is extracted, so the names in it never become paths. */
#pragma once

#include "runtime/io/file.h"

bool pt_tar_recognise(const pt_file *archive);
/* The bytes of the first regular file of this name, in whichever folder. */
pt_status pt_tar_find(const pt_file *archive, const char *name, pt_range *member);
