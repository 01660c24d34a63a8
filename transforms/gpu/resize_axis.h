#pragma once

#include <algorithm>

#include "formats/codecs/resize.h"

namespace headrace::gpu {

// Which inputs each output of Pillow's resize reads, along one direction. The host finds the region
// to decode with it, and the GPU the weights. The order of the operations is Pillow's, since every
// rounding shows in some weight. So no compiler may fuse a multiplication with an addition.
struct ResizeAxis {
  int from = 0;  // Sizes.
  int to = 0;
  Filter filter = Filter::kBilinear;

  [[nodiscard]] constexpr double scale() const {
    return static_cast<double>(static_cast<float>(from)) / to;
  }

  // A filter widens where it shrinks.
  [[nodiscard]] constexpr double stretch() const { return std::max(scale(), 1.0); }

  // How far it reaches to each side of the centre.
  [[nodiscard]] constexpr double support() const {
    return stretch() * (filter == Filter::kBicubic ? 2 : 1);
  }

  // These three are not for kNearest.
  [[nodiscard]] constexpr double center(int output) const { return (output + 0.5) * scale(); }
  [[nodiscard]] constexpr int first_input(int output) const {
    return std::max(static_cast<int>(center(output) - support() + 0.5), 0);
  }
  [[nodiscard]] constexpr int end_input(int output) const {
    return std::min(static_cast<int>(center(output) + support() + 0.5), from);
  }

  [[nodiscard]] constexpr int max_taps() const {
    return filter == Filter::kNearest ? 1 : std::min(static_cast<int>(2 * support()) + 2, from);
  }

  // For kNearest: calls `take(output, input)` for the outputs from `first` to `end`. Pillow adds up
  // the steps with their rounding errors, so this starts from the first output of all.
  template <typename Take>
  constexpr void each_nearest(int first, int end, const Take& take) const {
    const double step = scale();
    double position = step * 0.5;
    for (int output = 0; output < end; ++output) {
      if (output >= first) take(output, std::min(static_cast<int>(position), from - 1));
      position += step;
    }
  }
};

}  // namespace headrace::gpu
