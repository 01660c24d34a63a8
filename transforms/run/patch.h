#pragma once

#include <array>
#include <optional>

#include "base/pixels.h"
#include "headrace/random.h"

namespace headrace {

struct FieldSpec;

// A rectangle to erase. Its values are on the pixels' scale, but need not be levels: so it can be
// painted after the last pass, whatever that pass makes of the pixels.
struct Patch {
  Rect rect;
  std::array<double, 3> value = {};
  std::array<double, 3> deviation = {};
  std::optional<Random> noise;
};

// `image` has been written as `spec` says, with the given size.
void paint(const Patch& patch, const FieldSpec& spec, int height, int width, void* image);

}  // namespace headrace
