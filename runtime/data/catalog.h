/* Public data sets, found on this machine or downloaded from their makers. */
#pragma once

#include "runtime/data/dataset.h"

/* Fills in the training and test arrays, and the shape of a sample. */
pt_status pt_catalog_load_fashion_mnist(pt_dataset *dataset, const pt_listener *listener);
