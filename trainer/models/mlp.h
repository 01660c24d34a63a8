#pragma once

#include <c10/util/accumulate.h>
#include <torch/nn/modules/linear.h>

#include <string>
#include <vector>

#include "headrace/trainer/model.h"
#include "trainer/loop/block_host.h"
#include "trainer/models/relu_stack.h"

namespace headrace::trainer {

// Linear layers with an activation and dropout between them, named as in torchvision.ops.MLP.
class Mlp : public torch::nn::Module {
 public:
  explicit Mlp(const ModelOptions& options) : options_(options.mlp) {
    std::vector<std::int64_t> widths = options.mlp.hidden;
    widths.push_back(options.outputs);
    std::int64_t inputs = c10::multiply_integers(options.input);
    for (const std::int64_t width : widths) {
      // torchvision.ops.MLP numbers its activations and dropouts too.
      const std::string name = std::to_string(3 * layers_.size());
      const torch::nn::Linear layer = register_module(name, torch::nn::Linear(inputs, width));
      layers_.push_back(layer);
      block_names_.push_back(name);
      weights_.push_back(layer->weight);
      weights_.push_back(layer->bias);
      inputs = width;
    }
  }

  [[nodiscard]] const std::vector<std::string>& block_names() const { return block_names_; }

  at::Tensor forward(const at::Tensor& input) {
    at::Tensor x = input.reshape({input.size(0), -1});
    if (can_fuse(x)) return relu_stack(x, weights_);
    for (std::size_t i = 0; i + 1 < layers_.size(); ++i) {
      const BlockScope scope(layers_[i]->weight);
      x = options_.gelu ? at::gelu(layers_[i](x)) : layers_[i](x).relu_();
      if (options_.dropout > 0) x = at::dropout(x, options_.dropout, is_training());
    }
    const BlockScope scope(layers_.back()->weight);
    return layers_.back()(x);
  }

 private:
  [[nodiscard]] bool can_fuse(const at::Tensor& x) const {
    const bool drops = options_.dropout > 0 && is_training();
    if (options_.gelu || drops) return false;
    if (!x.is_cpu() || x.scalar_type() != at::kFloat) return false;
    const bool autocast = !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastCPU);
    const bool gathered_by_layer = block_host_of(weights_.front()) != nullptr;
    return !autocast && !gathered_by_layer;
  }

  ModelOptions::Mlp options_;
  std::vector<torch::nn::Linear> layers_;
  std::vector<std::string> block_names_;
  std::vector<at::Tensor> weights_;  // Each layer's weight, then its bias.
};

}  // namespace headrace::trainer
