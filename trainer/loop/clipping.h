#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace headrace::trainer {

// The 2-norm of all `gradients` together. There must be at least one.
[[nodiscard]] at::Tensor total_norm(const std::vector<at::Tensor>& gradients);

// Scales `gradients` by max_norm / norm, if that is below 1. A `max_norm` of 0 means no limit.
void clip_to_norm(const std::vector<at::Tensor>& gradients, const at::Tensor& norm,
                  double max_norm);

}  // namespace headrace::trainer
