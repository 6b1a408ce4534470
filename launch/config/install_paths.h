/* The docs and example configs that come with ptrain, for messages that send the user to one. */
#pragma once

#include "runtime/io/file.h"

/* `name` is a path in the checkout, such as "docs/config.md". Returns where it is installed, wherever the
 * prefix has moved; or `name` itself, from a program that isn't installed. */
pt_path pt_install_path(const char *name);
