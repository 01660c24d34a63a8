#pragma once

#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>

#include <cmath>
#include <string>
#include <vector>

#include "headrace/trainer/model.h"
#include "trainer/models/layers.h"

namespace headrace::trainer {

// A vision transformer, with timm's names.
class Vit : public torch::nn::Module {
 public:
  explicit Vit(const ModelOptions& model) : options_(model.vit) {
    const std::int64_t width = options_.width;
    std::int64_t tokens = (model.input[1] / options_.patch) * (model.input[2] / options_.patch);
    if (options_.class_token) {
      class_token_ = register_parameter("cls_token", at::randn({1, 1, width}) * 1e-6);
      ++tokens;
    }
    positions_ = register_parameter("pos_embed", at::randn({1, tokens, width}) * 0.02);
    const auto patch_options =
        torch::nn::Conv2dOptions(model.input[0], width, options_.patch).stride(options_.patch);
    patches_ =
        add_scope(*this, "patch_embed").register_module("proj", torch::nn::Conv2d(patch_options));
    Module& blocks = add_scope(*this, "blocks");
    for (std::int64_t i = 0; i < options_.depth; ++i) {
      add_block(add_scope(blocks, std::to_string(i)));
      block_names_.push_back("blocks." + std::to_string(i));
    }
    norm_ = add_norm(*this, options_.class_token ? "norm" : "fc_norm");
    head_ = add_linear(*this, "head", width, model.outputs);
  }

  [[nodiscard]] const std::vector<std::string>& block_names() const { return block_names_; }

  at::Tensor forward(const at::Tensor& input) {
    at::Tensor x = patches_(input).flatten(2).transpose(1, 2);
    if (options_.class_token) x = at::cat({class_token_.expand({x.size(0), -1, -1}), x}, 1);
    // Without the copy, every residual sum would keep the transposed layout for each norm to undo.
    x = drop(x.contiguous() + positions_);
    for (Block& block : blocks_) {
      const BlockScope scope(block.qkv->weight);
      const at::Tensor attended = attend(block.qkv(block.norm1(x)));
      x = x + drop(block.projection(attended));
      const at::Tensor hidden = drop(at::gelu(block.fc1(block.norm2(x))));
      x = x + drop(block.fc2(hidden));
    }
    const at::Tensor pooled = options_.class_token ? x.select(1, 0) : x.mean(1);
    return head_(norm_(pooled));
  }

 private:
  struct Block {
    torch::nn::LayerNorm norm1;
    torch::nn::Linear qkv;
    torch::nn::Linear projection;
    torch::nn::LayerNorm norm2;
    torch::nn::Linear fc1;
    torch::nn::Linear fc2;
  };

  void add_block(Module& scope) {
    const std::int64_t width = options_.width;
    const std::int64_t all_heads = options_.heads * options_.head_size;
    Module& attention = add_scope(scope, "attn");
    Module& mlp = add_scope(scope, "mlp");
    blocks_.push_back({.norm1 = add_norm(scope, "norm1"),
                       .qkv = add_linear(attention, "qkv", width, 3 * all_heads),
                       .projection = add_linear(attention, "proj", all_heads, width),
                       .norm2 = add_norm(scope, "norm2"),
                       .fc1 = add_linear(mlp, "fc1", width, options_.mlp),
                       .fc2 = add_linear(mlp, "fc2", options_.mlp, width)});
  }

  static torch::nn::Linear add_linear(Module& scope, const std::string& name, std::int64_t in,
                                      std::int64_t out) {
    torch::nn::Linear layer(in, out);
    layer->weight.detach().normal_(0, 0.02);
    layer->bias.detach().zero_();
    return scope.register_module(name, layer);
  }

  torch::nn::LayerNorm add_norm(Module& scope, const std::string& name) const {
    return scope.register_module(
        name, torch::nn::LayerNorm(torch::nn::LayerNormOptions({options_.width}).eps(1e-6)));
  }

  [[nodiscard]] at::Tensor drop(const at::Tensor& x) const {
    return at::dropout(x, options_.dropout, is_training());
  }

  [[nodiscard]] at::Tensor attend(const at::Tensor& qkv) const {
    // Split before transposing: the gradients then stack straight into qkv's own layout.
    const auto parts = qkv.unflatten(2, {3, options_.heads, options_.head_size}).unbind(2);
    const at::Tensor query = parts[0].transpose(1, 2);
    const at::Tensor key = parts[1].transpose(1, 2);
    const at::Tensor value = parts[2].transpose(1, 2);
    const double dropout = is_training() ? options_.attention_dropout : 0;
    at::Tensor mixed;
    if (options_.sdpa) {
      mixed = at::scaled_dot_product_attention(query, key, value, /*attn_mask=*/{}, dropout);
    } else {
      const at::Tensor scores = (query / std::sqrt(options_.head_size)).matmul(key.transpose(2, 3));
      mixed = at::dropout(scores.softmax(-1), dropout, is_training()).matmul(value);
    }
    return mixed.transpose(1, 2).flatten(2);
  }

  ModelOptions::Vit options_;
  at::Tensor class_token_;
  at::Tensor positions_;
  torch::nn::Conv2d patches_{nullptr};
  std::vector<Block> blocks_;
  std::vector<std::string> block_names_;
  torch::nn::LayerNorm norm_{nullptr};
  torch::nn::Linear head_{nullptr};
};

}  // namespace headrace::trainer
