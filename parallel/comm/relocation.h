/* Moves a tensor from one of a worker's devices to another. */
#pragma once

#include "parallel/comm/communicator.h"

/* It keeps its name. Its old memory goes to its old device's cache, unless the tensor has other owners. */
pt_status pt_tensor_relocate(pt_world *world, pt_tensor *tensor, pt_device *to);
