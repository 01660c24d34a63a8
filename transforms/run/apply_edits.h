#pragma once

// Applies edits to pixels on the CPU. The arithmetic is that of torchvision on PIL images.

#include <span>

#include "transforms/plan/edits.h"
#include "transforms/run/lazy_image.h"

namespace headrace {

// It passes over patches, which write_image() paints. Throws ArgumentError if a crop does not fit
// or the image grows too large.
void apply_edits(std::span<const Edit> edits, LazyImage& image);

// Applies the edits at the start of the list that read no pixels, and returns the part of the
// source that the whole list can then need.
[[nodiscard]] Rect source_region_of(std::span<const Edit> edits, LazyImage& image);

}  // namespace headrace
