#pragma once

#include <ATen/ops/empty_like.h>

#include "headrace/trainer/batches.h"

namespace headrace::trainer {

// Starts the copy, if one is needed, and does not wait for it. A copy from ordinary memory would
// wait for the device, so the values go through pinned memory. The caller may change `values` at
// once.
[[nodiscard]] inline at::Tensor to_device(const at::Tensor& values, at::Device device) {
  if (device.is_cpu() || !values.is_cpu()) return values.to(device);
  const at::Tensor pinned = at::empty_like(values, values.options().pinned_memory(true));
  return pinned.copy_(values).to(device, /*non_blocking=*/true);
}

[[nodiscard]] inline Example to_device(const Example& batch, at::Device device) {
  Example moved = batch;
  moved.input = to_device(batch.input, device);
  if (batch.target.defined()) moved.target = to_device(batch.target, device);
  return moved;
}

}  // namespace headrace::trainer
