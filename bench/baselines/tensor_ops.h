#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "headrace/op.h"
#include "headrace/random.h"

namespace headrace::baselines {

using TensorOp = std::function<at::Tensor(const at::Tensor&, Random&)>;

// `op` for one C×H×W tensor, as torchvision does it. Throws ArgumentError if there is none.
[[nodiscard]] TensorOp tensor_op(const Op& op);

}  // namespace headrace::baselines
