#pragma once

#include <c10/util/accumulate.h>
#include <torch/nn/modules/linear.h>

#include "headrace/trainer/model.h"
#include "trainer/loop/block_host.h"
#include "trainer/models/relu_stack.h"

namespace headrace::trainer {

class Mlp : public torch::nn::Module {
 public:
  explicit Mlp(const ModelOptions& options) : options_(options.mlp) {
    std::vector<std::int64_t> widths = options.mlp.hidden;
    widths.push_back(options.outputs);
    std::int64_t inputs = c10::multiply_integers(options.input);
    for (const std::int64_t width : widths) {
      // torchvision.ops.MLP numbers its activations and dropouts too.
      layers_.push_back(
          register_module(std::to_string(3 * layers_.size()), torch::nn::Linear(inputs, width)));
      weights_.insert(weights_.end(), {layers_.back()->weight, layers_.back()->bias});
      inputs = width;
    }
  }

  at::Tensor forward(const at::Tensor& input) {
    at::Tensor x = input.reshape({input.size(0), -1});
    const bool only_relu = !options_.gelu && (options_.dropout == 0 || !is_training());
    const bool autocast = !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastCPU);
    if (only_relu && x.is_cpu() && x.scalar_type() == at::kFloat && !autocast &&
        BlockHost::current == nullptr) {
      return relu_stack(x, weights_);
    }
    for (std::size_t i = 0; i + 1 < layers_.size(); ++i) {
      const BlockScope scope(layers_[i]->weight);
      x = options_.gelu ? at::gelu(layers_[i](x)) : layers_[i](x).relu_();
      if (options_.dropout > 0) x = at::dropout(x, options_.dropout, is_training());
    }
    const BlockScope scope(layers_.back()->weight);
    return layers_.back()(x);
  }

 private:
  ModelOptions::Mlp options_;
  std::vector<torch::nn::Linear> layers_;
  std::vector<at::Tensor> weights_;
};

}  // namespace headrace::trainer
