#pragma once

// What we read of an image file ourselves, because OpenCV does not tell. All may throw FormatError.

#include <cstdint>
#include <string_view>

#include "base/pixels.h"
#include "headrace/array.h"

namespace headrace {

struct ImageExtent {
  std::string_view format;
  std::int64_t width = 0;
  std::int64_t height = 0;
};

// Of any format but JPEG, before anything is allocated for it.
ImageExtent extent_in_header(ByteSpan bytes);

// The image with each colour of its palette, if it has one, replaced by its index.
Bytes with_grey_palette(ByteSpan image);

// Pillow's pixels depend on no other chunks, and libpng would print warnings about them.
Bytes critical_png_chunks(ByteSpan png);

// Pillow keeps the colour under a transparent pixel, and OpenCV would not. Of a GIF, the first
// frame.
Bytes opaque_gif(ByteSpan gif);
Bytes opaque_tiff(ByteSpan tiff);

}  // namespace headrace
