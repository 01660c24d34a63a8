#pragma once

// What torchvision makes of a rotated box that an op has skewed, or has cut at the image's edge.

#include "base/boxes.h"
#include "transforms/plan/edits.h"

namespace headrace {

// A rectangle with the parallelogram's centre, and the direction of its longer side.
[[nodiscard]] BoxCorners rectangle_for(const BoxCorners& parallelogram);

// kSoft moves the sides inwards as far as it can without losing any of the box's part of the image,
// so a corner may still lie outside. kHard goes on until the whole box is inside. A box that misses
// the image becomes a point.
[[nodiscard]] BoxCorners clamp_rotated_box(BoxCorners box, Size image, BoxClamping clamping);

}  // namespace headrace
