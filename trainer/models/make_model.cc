// The models are headers, so that torch::nn, which is slow to compile, is compiled once.

#include "headrace/error.h"
#include "headrace/trainer/model.h"
#include "trainer/loop/patterns.h"
#include "trainer/models/mlp.h"
#include "trainer/models/resnet.h"
#include "trainer/models/vit.h"

namespace headrace::trainer {
namespace {

Model make_network(const ModelOptions& options) {
  if (options.name == "mlp") return model_of(std::make_shared<Mlp>(options));

  const Shape& input = options.input;
  if (input.size() != 3) {
    throw ArgumentError(c10::str(options.name, " takes images, but a sample has the shape ",
                                 at::IntArrayRef(input), "; use the model mlp"));
  }
  if (options.name == "vit") {
    if (input[1] % options.vit.patch != 0 || input[2] % options.vit.patch != 0) {
      throw ArgumentError(c10::str("vit: the patch size, ", options.vit.patch,
                                   ", must divide the images' ", input[1], "×", input[2]));
    }
    return model_of(std::make_shared<Vit>(options));
  }
  const std::map<std::string, ResNetLayout> layouts = {
      {"resnet20", {.blocks = {3, 3, 3}, .for_cifar = true}},
      {"resnet32", {.blocks = {5, 5, 5}, .for_cifar = true}},
      {"resnet56", {.blocks = {9, 9, 9}, .for_cifar = true}},
      {"resnet18", {.blocks = {2, 2, 2, 2}}},
      {"resnet34", {.blocks = {3, 4, 6, 3}}},
      {"resnet50", {.blocks = {3, 4, 6, 3}, .bottleneck = true}}};
  const auto layout = layouts.find(options.name);
  if (layout == layouts.end()) throw ArgumentError("unknown model '" + options.name + "'");
  return model_of(std::make_shared<ResNet>(layout->second, input[0], options.outputs));
}

}  // namespace

Model make_model(const ModelOptions& options) {
  if (options.input.empty() || options.outputs < 1) {
    throw ArgumentError("a model needs the shape of its input and the number of its outputs");
  }
  Model model = make_network(options);
  for (const auto& [name, unused] : model.parameters) {
    // "blocks.3", "layer1.0", or an MLP's "6".
    const std::string part = part_of(name);
    const bool numbered = options.name == "mlp" || part.find('.') != std::string::npos;
    if (numbered && std::ranges::count(model.blocks, part) == 0) model.blocks.push_back(part);
  }
  model.forward = [network = model.forward, first = model.parameters.front().second,
                   log_softmax = options.log_softmax](const at::Tensor& input) {
    const auto type = first.scalar_type();
    const at::Tensor output = network(input.scalar_type() == type ? input : input.to(type));
    return log_softmax ? output.log_softmax(1, type) : output;
  };
  return model;
}

}  // namespace headrace::trainer
