/* Lists of paths, and the files that a glob or a folder of shards stands for. A name that exists as it is
 * written is never taken for a list or a glob. */
#pragma once

#include "runtime/io/file.h"

enum { PT_MOST_SHARDS = 1 << 14 };

/* As pt_path_resolve, for each path between commas. */
pt_status pt_path_list_resolve(const char *folder, const char *list, char **absolute);
pt_status pt_path_list_split(const char *absolute, pt_words *paths);

/* Adds its files in the order of their names. Anything else, as a folder of images, stands for itself. */
pt_status pt_path_list_expand(const char *path, pt_words *files);
bool pt_path_list_exists(const char *absolute); /* all of it */
bool pt_path_list_has(const char *absolute, const char *file);
