#pragma once

#include <cstdint>

#include "base/pixels.h"

namespace headrace {

// Both throw FormatError. Every decoder calls them before it allocates.
void check_image_size(std::int64_t height, std::int64_t width);
void check_region(const Rect& region, int height, int width);

}  // namespace headrace
