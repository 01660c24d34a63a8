#pragma once

// Takes masks, boxes and keypoints through the edits that were drawn for their image.

#include <vector>

#include "headrace/array.h"
#include "transforms/plan/draw.h"
#include "transforms/plan/nodes.h"
#include "transforms/run/lazy_image.h"

namespace headrace {

// `value` after the image's edits. Boxes and keypoints come back as float64. A mask is worked on in
// `scratch`. Throws ArgumentError if the value's shape does not fit.
[[nodiscard]] Array follow(const Array& value, const node::Follow& how, const Draws& draws,
                           LazyImage& scratch);

// For each box, whether it is large enough.
[[nodiscard]] std::vector<bool> boxes_to_keep(const Array& boxes, BoxFormat format,
                                              const node::SanitizeBoxes& limits);

// Throws ArgumentError unless `value` has a row for each of `keep`.
[[nodiscard]] Array select_rows(const Array& value, const std::vector<bool>& keep);

}  // namespace headrace
