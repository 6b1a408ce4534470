/* What `bench --scaling` adds to the printed report. */
#pragma once

#include <jansson.h>

void scaling_tables_print(const json_t *scaling, int workers);
