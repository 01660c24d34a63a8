#pragma once

#include <ATen/core/Tensor.h>

namespace headrace::trainer {

// Linear layers with a ReLU between each two, as one autograd node. In a small MLP, dispatching
// each op and recording it takes twice as long as the arithmetic. It has no second derivative.
//
// `input` is N×features, and `layers` is each one's weight and then its bias: float32, on the CPU.
[[nodiscard]] at::Tensor relu_stack(const at::Tensor& input, at::TensorList layers);

}  // namespace headrace::trainer
