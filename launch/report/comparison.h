/* One page for several runs: their curves together, their figures, and the keys that differ. */
#pragma once

#include "runtime/base/text.h"

pt_status pt_comparison_write(const pt_words *folders, const char *path);
