#pragma once

#include "transforms/gpu/schedule.h"

namespace headrace::gpu {

// Runs one launch of a kernel on the CPU. `order` chooses the order of the blocks, and of each
// block's threads: 0 is forward, 1 is backward, and any other number seeds a shuffle.
void emulate(const KernelCall& call, int order, bool (*is_device_memory)(const DeviceSpan&));

// Changes the first value of each image that a launch of write_values has written.
void spoil_first_values(const KernelCall& call);

}  // namespace headrace::gpu
