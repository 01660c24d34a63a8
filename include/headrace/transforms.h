#pragma once

// The ops, with torchvision's names, defaults and distributions. docs/transforms.md describes
// each. All throw ArgumentError for a value that is out of range.

#include <initializer_list>
#include <string>
#include <type_traits>
#include <vector>

#include "headrace/array.h"
#include "headrace/op.h"

namespace headrace {

// One number or several, as torchvision takes sizes and paddings: 32 or {24, 32}.
struct Numbers {
  // NOLINTBEGIN(google-explicit-constructor)
  Numbers(double value) : values{value} {}
  Numbers(std::initializer_list<double> list) : values(list) {}
  template <typename Range>
    requires std::is_arithmetic_v<typename Range::value_type>
  Numbers(const Range& range) : values(range.begin(), range.end()) {}
  // NOLINTEND(google-explicit-constructor)

  std::vector<double> values;
};

// NOLINTBEGIN(readability-identifier-naming)

// `padding` is all sides, {left and right, top and bottom}, or {left, top, right, bottom}.
// `padding_mode` is "constant", "edge", "reflect" or "symmetric".
Op RandomCrop(const Numbers& size, const Numbers& padding = 0, bool pad_if_needed = false,
              const Numbers& fill = 0, const std::string& padding_mode = "constant");
Op CenterCrop(const Numbers& size);
Op Pad(const Numbers& padding, const Numbers& fill = 0,
       const std::string& padding_mode = "constant");
Op RandomHorizontalFlip(double p = 0.5);
Op RandomVerticalFlip(double p = 0.5);

// One `size` is the shorter side. `interpolation` is "bilinear", "bicubic" or "nearest", each as
// Pillow does it. A `max_size` of 0 sets no limit.
Op Resize(const Numbers& size, const std::string& interpolation = "bilinear", int max_size = 0);
Op RandomResizedCrop(const Numbers& size, const Numbers& scale = {0.08, 1.0},
                     const Numbers& ratio = {3.0 / 4, 4.0 / 3},
                     const std::string& interpolation = "bilinear");

// To float32 on the 0..1 scale. Without it, images stay uint8.
Op ToTensor();
Op Normalize(const Numbers& mean, const Numbers& std);

// Converts a field's numbers. An image can become float16, bfloat16 or float32; with `scale`,
// uint8 goes to the 0..1 scale.
Op ToDtype(DType dtype, bool scale = false);

// Batches of N×H×W×C. Their permute(0, 3, 1, 2) is PyTorch's channels_last, with no copy.
Op ChannelsLast();

// NOLINTEND(readability-identifier-naming)

}  // namespace headrace
