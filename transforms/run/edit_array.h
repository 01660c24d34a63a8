#pragma once

// The ops on an array that is an image, such as a depth map or a satellite's bands. Its last two
// axes are the height and the width, and its values are of any type.

#include "headrace/array.h"
#include "transforms/plan/edits.h"
#include "transforms/plan/nodes.h"

namespace headrace {

// Throws ArgumentError if the array has no pixels, or too many.
[[nodiscard]] Size size_of_image(const Array& image);

// `edit` is a crop, a flip, a padding or a resize. The result has the same type. A resize has
// Pillow's filters, and rounds and clamps integers at its end.
[[nodiscard]] Array edit_array(const Array& image, const Edit& edit);

// Applies the offsets and divisors of `cast` to each band, and converts the result.
[[nodiscard]] Array rescale_array(const Array& image, const node::Cast& cast);

}  // namespace headrace
