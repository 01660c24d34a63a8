#include "transforms/ops/arguments.h"
#include "transforms/ops/table.h"

namespace headrace {
namespace {

SoftLabels read_labels(const ArgumentReader& arguments) {
  const int classes = arguments.integer("num_classes", {0, 1 << 24});
  return {arguments.text("labels"), classes};
}

template <node::Mix::Kind kKind>
Node::Kind parse_mix(const ArgumentReader& arguments) {
  const double alpha = arguments.number("alpha", {1e-6, 1e6});
  return node::Mix{kKind, alpha, read_labels(arguments)};
}

Node::Kind parse_one_hot(const ArgumentReader& arguments) {
  const double smoothing = arguments.number("smoothing", {0, 1});
  return node::OneHot{read_labels(arguments), smoothing};
}

constexpr Parameter kAlpha{"alpha", "number", "1.0"};
constexpr Parameter kClasses{"num_classes", "limit", "0"};
constexpr Parameter kLabels{"labels", "name", ""};

constexpr OpEntry kBatchOps[] = {
    {"MixUp",
     parse_mix<node::Mix::kMixUp>,
     {{kAlpha, kClasses, kLabels}},
     "Blends each image and its label with the one before it, by one draw from Beta(`alpha`, "
     "`alpha`) for the batch."},
    {"CutMix",
     parse_mix<node::Mix::kCutMix>,
     {{kAlpha, kClasses, kLabels}},
     "Pastes one rectangle into each image from the one before it, and blends the labels by area."},
    {"OneHot",
     parse_one_hot,
     {{kClasses, {"smoothing", "number", "0"}, kLabels}},
     "Turns labels into a float32 share for each class, and spreads `smoothing` evenly over all."},
};

}  // namespace

std::span<const OpEntry> batch_ops() { return kBatchOps; }

}  // namespace headrace
