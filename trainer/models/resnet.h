#pragma once

#include <torch/nn/init.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>

#include "headrace/trainer/model.h"
#include "trainer/models/layers.h"

namespace headrace::trainer {

struct ResNetLayout {
  std::vector<int> blocks;  // In each stage.
  bool for_cifar = false;   // A 3×3 stem of 16 channels, and PyTorch's default initialization.
  bool bottleneck = false;
};

class ResNet : public torch::nn::Module {
 public:
  ResNet(const ResNetLayout& layout, std::int64_t channels, std::int64_t outputs)
      : for_cifar_(layout.for_cifar) {
    std::int64_t width = for_cifar_ ? 16 : 64;
    stem_ =
        add_layer(*this, "conv1", "bn1", channels, width, for_cifar_ ? 3 : 7, for_cifar_ ? 1 : 2);
    channels = width;
    for (std::size_t stage = 0; stage < layout.blocks.size(); ++stage, width *= 2) {
      Module& scope = add_scope(*this, "layer" + std::to_string(stage + 1));
      for (int i = 0; i < layout.blocks[stage]; ++i) {
        const int stride = stage > 0 && i == 0 ? 2 : 1;
        add_block(add_scope(scope, std::to_string(i)), layout.bottleneck, channels, width, stride);
      }
    }
    fc_ = register_module("fc", torch::nn::Linear(channels, outputs));
  }

  at::Tensor forward(const at::Tensor& input) {
    at::Tensor x = stem_(input).relu_();
    if (!for_cifar_) x = at::max_pool2d(x, 3, 2, 1);
    for (Block& block : blocks_) {
      const BlockScope scope(block.path[0].conv->weight);
      at::Tensor y = x;
      for (Layer& layer : block.path) {
        y = layer(y);
        if (&layer != &block.path.back()) y.relu_();
      }
      x = y.add_(block.downsample ? (*block.downsample)(x) : x).relu_();
    }
    return fc_(at::adaptive_avg_pool2d(x, {1, 1}).flatten(1));
  }

 private:
  struct Layer {
    torch::nn::Conv2d conv{nullptr};
    torch::nn::BatchNorm2d norm{nullptr};

    at::Tensor operator()(const at::Tensor& x) { return norm(conv(x)); }
  };
  struct Block {
    std::vector<Layer> path;
    std::optional<Layer> downsample;
  };

  Layer add_layer(Module& scope, const std::string& conv_name, const std::string& norm_name,
                  std::int64_t in, std::int64_t out, int kernel, int stride) const {
    const auto options =
        torch::nn::Conv2dOptions(in, out, kernel).stride(stride).padding(kernel / 2).bias(false);
    Layer layer{scope.register_module(conv_name, torch::nn::Conv2d(options)),
                scope.register_module(norm_name, torch::nn::BatchNorm2d(out))};
    if (!for_cifar_) {
      torch::nn::init::kaiming_normal_(layer.conv->weight, 0, torch::kFanOut, torch::kReLU);
    }
    return layer;
  }

  // Advances `channels` to the block's output.
  void add_block(Module& scope, bool bottleneck, std::int64_t& channels, std::int64_t width,
                 int stride) {
    Block& block = blocks_.emplace_back();
    const std::int64_t in = channels;
    const auto extend = [&](std::int64_t out, int kernel, int step) {
      const std::string number = std::to_string(block.path.size() + 1);
      block.path.push_back(add_layer(scope, "conv" + number, "bn" + number,
                                     std::exchange(channels, out), out, kernel, step));
    };
    if (bottleneck) extend(width, 1, 1);
    extend(width, 3, stride);
    extend(bottleneck ? 4 * width : width, bottleneck ? 1 : 3, 1);
    if (stride != 1 || in != channels) {
      block.downsample =
          add_layer(add_scope(scope, "downsample"), "0", "1", in, channels, 1, stride);
    }
  }

  bool for_cifar_;
  Layer stem_;
  std::vector<Block> blocks_;
  torch::nn::Linear fc_{nullptr};
};

}  // namespace headrace::trainer
