#pragma once

#include <vector>

#include "headrace/array.h"
#include "headrace/op.h"
#include "headrace/random.h"

namespace headrace {

// Runs ops on one image in memory, on this thread, and returns what a batch would hold of it.
// `image` is C×H×W or H×W. With uint8 and 1 or 3 channels it takes all ops on samples but Views;
// otherwise it takes those of an array. Throws ArgumentError if the ops cannot work on it.
[[nodiscard]] Array transform_image(const Array& image, const std::vector<Op>& ops, Random random);

}  // namespace headrace
