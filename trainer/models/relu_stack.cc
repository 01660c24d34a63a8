#include "trainer/models/relu_stack.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/mm_cpu_dispatch.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <cmath>

namespace headrace::trainer {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

void add_bias(const at::Tensor& values, const at::Tensor& biases, bool relu) {
  const std::int64_t width = values.size(1);
  const float floor = relu ? 0 : -HUGE_VALF;
  const auto* __restrict bias = biases.const_data_ptr<float>();
  auto* __restrict row = values.mutable_data_ptr<float>();
  for (std::int64_t left = values.size(0); left > 0; --left, row += width) {
    // With the sum as its first argument, std::max() keeps a NaN.
    for (std::int64_t i = 0; i < width; ++i) row[i] = std::max(row[i] + bias[i], floor);
  }
}

void zero_where_inactive(const at::Tensor& gradients, const at::Tensor& activations) {
  const auto* __restrict activation = activations.const_data_ptr<float>();
  auto* __restrict gradient = gradients.mutable_data_ptr<float>();
  for (std::int64_t i = 0, count = gradients.numel(); i < count; ++i) {
    const float value = gradient[i];  // Read either way, so that the loop is vectorized.
    gradient[i] = activation[i] <= 0 ? 0 : value;
  }
}

at::Tensor sum_rows(const at::Tensor& values) {
  const std::int64_t width = values.size(1);
  at::Tensor sums(at::detail::empty_cpu({width}, at::kFloat));
  auto* __restrict sum = sums.mutable_data_ptr<float>();
  const auto* __restrict row = values.const_data_ptr<float>();
  std::fill_n(sum, width, 0);
  for (std::int64_t left = values.size(0); left > 0; --left, row += width) {
    for (std::int64_t i = 0; i < width; ++i) sum[i] += row[i];
  }
  return sums;
}

struct ReluStack : torch::autograd::Function<ReluStack> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& input,
                            at::TensorList layers) {
    const at::AutoDispatchBelowADInplaceOrView unrecorded;
    variable_list saved;  // Each layer's input and weight.
    at::Tensor x = input;
    for (std::size_t i = 0; i < layers.size(); i += 2) {
      saved.insert(saved.end(), {x, layers[i]});
      x = at::cpu::mm(x, layers[i].t());
      add_bias(x, layers[i + 1], /*relu=*/i + 2 < layers.size());
    }
    context->save_for_backward(std::move(saved));
    return x;
  }

  static variable_list backward(AutogradContext* context, const variable_list& from_above) {
    TORCH_CHECK(!c10::GradMode::is_enabled(), "the built-in MLP has no second derivative");
    const variable_list saved = context->get_saved_variables();
    const at::AutoDispatchBelowADInplaceOrView unrecorded;
    variable_list gradients(1 + saved.size());  // The input's, then each weight's and bias's.
    at::Tensor gradient = from_above[0].contiguous();
    for (auto i = std::ssize(saved) - 2; i >= 0; i -= 2) {
      const at::Tensor& layer_input = saved[i];
      const at::Tensor& weight = saved[i + 1];
      gradients[i + 1] = at::cpu::mm(gradient.t(), layer_input);
      gradients[i + 2] = sum_rows(gradient);
      if (i == 0) break;
      gradient = at::cpu::mm(gradient, weight);
      zero_where_inactive(gradient, layer_input);
    }
    if (context->needs_input_grad(0)) gradients[0] = at::cpu::mm(gradient, saved[1]);
    return gradients;
  }
};

}  // namespace

at::Tensor relu_stack(const at::Tensor& input, at::TensorList layers) {
  return ReluStack::apply(input, layers);
}

}  // namespace headrace::trainer
