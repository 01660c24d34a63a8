#pragma once

// Takes masks, boxes and keypoints through the moves that their image has made.

#include <vector>

#include "transforms/plan/step.h"

namespace headrace {

// `value` after the scene's moves. Boxes and keypoints come as float64. Throws ArgumentError if its
// shape does not fit.
[[nodiscard]] Array follow(const Array& value, const Following& how, const Scene& scene,
                           Canvas& canvas);

[[nodiscard]] Size size_after(Size size, const Move& move);

// Whether each box passes.
[[nodiscard]] std::vector<bool> passing(const Array& boxes, BoxFormat format,
                                        const BoxFilter& filter);

// Throws ArgumentError unless `value` has a row for each of `kept`.
[[nodiscard]] Array rows_of(const Array& value, const std::vector<bool>& kept);

}  // namespace headrace
