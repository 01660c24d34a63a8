#include <span>
#include <vector>

#include "transforms/ops/arguments.h"
#include "transforms/ops/table.h"

namespace headrace {
namespace {

Node::Kind parse_random_iou_crop(const ArgumentReader& arguments) {
  const double min_scale = arguments.number("min_scale", {0, 1});
  const double min_ratio = arguments.number("min_aspect_ratio", {0, 1e6});
  return node::RandomIoUCrop{
      .scale = {min_scale, arguments.number("max_scale", {min_scale, 1})},
      .ratio = {min_ratio, arguments.number("max_aspect_ratio", {min_ratio, 1e6})},
      .min_overlaps = arguments.numbers("sampler_options", {}, {0, 1e6}),
      .trials = arguments.integer("trials", {1, 10000})};
}

Node::Kind parse_random_zoom_out(const ArgumentReader& arguments) {
  return node::RandomZoomOut{.scale = arguments.interval("side_range", {1, 1000}),
                             .probability = arguments.probability(),
                             .padding = arguments.empty_padding()};
}

Node::Kind parse_scale_jitter(const ArgumentReader& arguments) {
  const auto [width, height] = arguments.size("target_size");  // torchvision reads them so.
  return node::ScaleJitter{.target = {height, width},
                           .scale = arguments.interval("scale_range", {0, 1000}),
                           .filter = arguments.filter()};
}

Node::Kind parse_random_shortest_size(const ArgumentReader& arguments) {
  node::RandomShortestSize resize{.max_side = arguments.integer("max_size", {0, kMaxSide}),
                                  .filter = arguments.filter()};
  for (const double side : arguments.numbers("min_size", {}, kSides)) {
    resize.short_sides.push_back(static_cast<int>(side));
  }
  return resize;
}

Node::Kind parse_fixed_size_crop(const ArgumentReader& arguments) {
  return node::FixedSizeCrop{arguments.size("size"), arguments.empty_padding()};
}

Node::Kind parse_pad_if_smaller(const ArgumentReader& arguments) {
  return node::PadIfSmaller{arguments.size("size"), arguments.empty_padding()};
}

constexpr OpEntry kDetectionOps[] = {
    {"RandomIoUCrop",
     parse_random_iou_crop,
     {{{"min_scale", "number", "0.3"},
       {"max_scale", "number", "1.0"},
       {"min_aspect_ratio", "number", "0.5"},
       {"max_aspect_ratio", "number", "2.0"},
       {"sampler_options", "numbers", "0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0"},
       {"trials", "int", "40"}}},
     "SSD's crop, which overlaps a box by at least one of `sampler_options`; 1 is no crop. Boxes "
     "whose centre it leaves out become zeros, for SanitizeBoundingBoxes to drop."},
    {"RandomZoomOut",
     parse_random_zoom_out,
     {{{"fill", "ints", "0"},
       {"side_range", "numbers", "1.0, 4.0"},
       {"p", "number", "0.5"},
       kMaskFill}},
     "Puts the image at a random place on a canvas that is `side_range` times as large, with "
     "probability `p`."},
    {"ScaleJitter",
     parse_scale_jitter,
     {{{"target_size", "ints"},
       {"scale_range", "numbers", "0.1, 2.0"},
       {"interpolation", "filter", "bilinear"}}},
     "Resizes to fit `target_size`, times a factor from `scale_range`. As in torchvision's code, "
     "that size is (width, height)."},
    {"RandomShortestSize",
     parse_random_shortest_size,
     {{{"min_size", "ints"}, {"max_size", "limit", "0"}, {"interpolation", "filter", "bilinear"}}},
     "Resizes the shorter side to one of `min_size`. `max_size` limits the longer side."},
    {"FixedSizeCrop",
     parse_fixed_size_crop,
     {{{"size", "ints"}, {"fill", "ints", "0"}, {"padding_mode", "name", "constant"}}},
     "Crops what exceeds `size`, at one random share of the way along both axes, and then pads as "
     "PadIfSmaller does."},
    {"PadIfSmaller",
     parse_pad_if_smaller,
     {{{"size", "ints"}, {"fill", "ints", "0"}, {"padding_mode", "name", "constant"}}},
     "Pads the right and the bottom until the image has at least `size`."},
};

}  // namespace

std::span<const OpEntry> detection_ops() { return kDetectionOps; }

}  // namespace headrace
