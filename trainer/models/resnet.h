#pragma once

#include <torch/nn/init.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>

#include <optional>
#include <string>
#include <vector>

#include "headrace/trainer/model.h"
#include "trainer/models/layers.h"

namespace headrace::trainer {

struct ResNetLayout {
  std::vector<int> blocks;  // In each stage.
  bool for_cifar = false;   // A 3×3 stem of 16 channels, and PyTorch's default initialization.
  bool bottleneck = false;
};

// He and others' residual network, with torchvision's names.
class ResNet : public torch::nn::Module {
 public:
  ResNet(const ResNetLayout& layout, std::int64_t channels, std::int64_t outputs)
      : for_cifar_(layout.for_cifar), bottleneck_(layout.bottleneck) {
    const ConvShape cifar_stem{.in = channels, .out = 16, .kernel = 3};
    const ConvShape imagenet_stem{.in = channels, .out = 64, .kernel = 7, .stride = 2};
    const ConvShape& stem = for_cifar_ ? cifar_stem : imagenet_stem;
    stem_ = add_layer(*this, "conv1", "bn1", stem);

    channels = stem.out;
    std::int64_t width = stem.out;
    for (std::size_t stage = 0; stage < layout.blocks.size(); ++stage) {
      const std::string stage_name = "layer" + std::to_string(stage + 1);
      Module& scope = add_scope(*this, stage_name);
      for (int i = 0; i < layout.blocks[stage]; ++i) {
        const int stride = stage > 0 && i == 0 ? 2 : 1;
        channels = add_block(add_scope(scope, std::to_string(i)), channels, width, stride);
        block_names_.push_back(stage_name + "." + std::to_string(i));
      }
      width *= 2;
    }
    fc_ = register_module("fc", torch::nn::Linear(channels, outputs));
  }

  [[nodiscard]] const std::vector<std::string>& block_names() const { return block_names_; }

  at::Tensor forward(const at::Tensor& input) {
    at::Tensor x = stem_(input).relu_();
    if (!for_cifar_) x = at::max_pool2d(x, /*kernel_size=*/3, /*stride=*/2, /*padding=*/1);
    for (Block& block : blocks_) {
      const BlockScope scope(block.path[0].conv->weight);
      at::Tensor y = x;
      for (Layer& layer : block.path) {
        y = layer(y);
        if (&layer != &block.path.back()) y.relu_();
      }
      const at::Tensor shortcut = block.downsample ? (*block.downsample)(x) : x;
      x = y.add_(shortcut).relu_();
    }
    return fc_(at::adaptive_avg_pool2d(x, {1, 1}).flatten(1));
  }

 private:
  struct ConvShape {
    std::int64_t in;
    std::int64_t out;
    int kernel;
    int stride = 1;
  };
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
                  const ConvShape& shape) const {
    auto options = torch::nn::Conv2dOptions(shape.in, shape.out, shape.kernel);
    options.stride(shape.stride).padding(shape.kernel / 2).bias(false);
    Layer layer{scope.register_module(conv_name, torch::nn::Conv2d(options)),
                scope.register_module(norm_name, torch::nn::BatchNorm2d(shape.out))};
    if (!for_cifar_) {
      torch::nn::init::kaiming_normal_(layer.conv->weight, 0, torch::kFanOut, torch::kReLU);
    }
    return layer;
  }

  // Returns the number of channels that the block gives.
  std::int64_t add_block(Module& scope, std::int64_t in, std::int64_t width, int stride) {
    std::vector<ConvShape> path = {{in, width, 3, stride}, {width, width, 3}};
    if (bottleneck_) path = {{in, width, 1}, {width, width, 3, stride}, {width, 4 * width, 1}};

    Block& block = blocks_.emplace_back();
    for (const ConvShape& shape : path) {
      const std::string number = std::to_string(block.path.size() + 1);
      block.path.push_back(add_layer(scope, "conv" + number, "bn" + number, shape));
    }
    const std::int64_t out = path.back().out;
    if (stride != 1 || in != out) {
      block.downsample = add_layer(add_scope(scope, "downsample"), "0", "1", {in, out, 1, stride});
    }
    return out;
  }

  bool for_cifar_;
  bool bottleneck_;
  std::vector<std::string> block_names_;
  Layer stem_;
  std::vector<Block> blocks_;
  torch::nn::Linear fc_{nullptr};
};

}  // namespace headrace::trainer
