#pragma once

// Reads and writes a box of any format as its four corners.

#include <array>
#include <span>

#include "headrace/schema.h"

namespace headrace {

struct Corner {
  double x = 0;
  double y = 0;
};

// Clockwise on the screen. The first is the top left one, before any rotation.
using BoxCorners = std::array<Corner, 4>;

// `values` starts with a box in `format`.
[[nodiscard]] BoxCorners corners_of(std::span<const double> values, BoxFormat format);

// Overwrites the start of `values`. A format that is not rotated takes the first and third corner.
void write_box(const BoxCorners& corners, BoxFormat format, std::span<double> values);

// The smallest box with level sides that holds these points.
[[nodiscard]] BoxCorners upright_box_around(const BoxCorners& points);

// The direction from one point to another, in radians counter-clockwise on the screen.
[[nodiscard]] double direction_of(Corner from, Corner to);

[[nodiscard]] double distance_of(Corner from, Corner to);

// The rectangle with this centre and these sides, turned counter-clockwise by `radians`.
[[nodiscard]] BoxCorners rectangle_at(Corner centre, double width, double height, double radians);

}  // namespace headrace
