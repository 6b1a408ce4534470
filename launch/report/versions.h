/* What ptrain runs on, for reports that others will read. */
#pragma once

#include "runtime/device/platform.h"

#include <jansson.h>

/* Texts by their topics. `platform` is that of the GPUs whose libraries matter, or NULL. */
json_t *pt_document_versions(const pt_platform *platform);
