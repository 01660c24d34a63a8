#pragma once

#include "formats/codecs/image.h"

namespace headrace {

bool is_png(ByteSpan bytes);

// Decodes a PNG, WebP, TIFF, BMP, GIF or PNM image into `scratch`: one plane if grey, else three.
Pixels decode_with_opencv(ByteSpan bytes, Scratch& scratch);

// One plane of indices. Throws for an image whose values are colours, or above 255.
Pixels decode_mask(ByteSpan bytes, Scratch& scratch);

}  // namespace headrace
