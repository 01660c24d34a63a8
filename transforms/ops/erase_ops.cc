#include <cmath>
#include <vector>

#include "headrace/error.h"
#include "transforms/ops/arguments.h"
#include "transforms/ops/table.h"

namespace headrace {
namespace {

// Empty for noise.
std::vector<double> read_erase_value(const ArgumentReader& arguments) {
  if (!arguments.is_text("value")) return arguments.numbers("value", {1, 3}, {-1e6, 1e6});
  if (arguments.text("value") != "random") {
    throw ArgumentError("'value' takes numbers, or 'random'");
  }
  return {};
}

Node::Kind parse_random_erasing(const ArgumentReader& arguments) {
  const double probability = arguments.probability();
  const Interval scale = arguments.interval("scale", {0, 1});
  const Interval ratio = arguments.interval("ratio", {1e-6, 1e6});
  const node::Erase::ByArea shape{probability, scale, {std::log(ratio.min), std::log(ratio.max)}};
  return node::Erase{.shape = shape, .value = read_erase_value(arguments)};
}

Node::Kind parse_cutout(const ArgumentReader& arguments) {
  const node::Erase::AroundPixel shape{arguments.integer("length", {2, kMaxSide}) / 2};
  return node::Erase{.shape = shape,
                     .count = arguments.integer("n_holes", {0, 1000}),
                     .value = read_erase_value(arguments)};
}

constexpr OpEntry kEraseOps[] = {
    {"RandomErasing",
     parse_random_erasing,
     {{{"p", "number", "0.5"},
       {"scale", "numbers", "0.02, 0.33"},
       {"ratio", "numbers", "0.3, 3.3"},
       {"value", "value", "0"}}},
     "Sets a random rectangle to `value`, with probability `p`. The value \"random\" is standard "
     "normal noise."},
    {"Cutout",
     parse_cutout,
     {{{"length", "int"}, {"n_holes", "int", "1"}, {"value", "value", "0"}}},
     "Sets squares around random pixels to `value`, as DeVries and Taylor do: each reaches "
     "`length` / 2, rounded down, to all sides, and is cut off at the edges."},
};

}  // namespace

std::span<const OpEntry> erase_ops() { return kEraseOps; }

}  // namespace headrace
