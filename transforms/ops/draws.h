#pragma once

// Draws that several ops make. Unlike <random>'s, they do not depend on the standard library.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "headrace/random.h"
#include "transforms/plan/scene.h"

namespace headrace {

// Uniform in [0, most].
inline int draw_up_to(Random& random, int most) {
  return static_cast<int>(random.below(std::max(most, 0) + 1));
}

inline double draw_normal(Random& random) {
  const double radius = std::sqrt(-2 * std::log(1 - random.uniform()));
  return radius * std::cos(random.uniform(0, 2 * std::numbers::pi));
}

// The part of `image` within `reach` of a random pixel.
inline Rect draw_around(Size image, Size reach, Random& random) {
  const int y = draw_up_to(random, image.height - 1);
  const int x = draw_up_to(random, image.width - 1);
  const int top = std::max(y - reach.height, 0);
  const int left = std::max(x - reach.width, 0);
  return {top, left, std::min(y + reach.height, image.height) - top,
          std::min(x + reach.width, image.width) - left};
}

}  // namespace headrace
