#pragma once

#include "formats/codecs/resize.h"
#include "headrace/array.h"

namespace headrace {

// Resizes an array of [height, width] or [bands, height, width], of any type and not empty, with
// one of Pillow's filters other than the nearest. Integers are rounded and clamped at the end.
[[nodiscard]] Array resample_array(const Array& image, int to_height, int to_width, Filter filter);

}  // namespace headrace
