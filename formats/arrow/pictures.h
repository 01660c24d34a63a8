#pragma once

// An image's file as a row of a Hugging Face dataset shows it: upright, in its own mode or in the
// one that the feature declares. All here throw FormatError for a file that is no sound image.

#include <optional>

#include "base/pixels.h"
#include "headrace/array.h"

namespace headrace {

struct PictureFacts {
  int height = 0;  // Once it is upright.
  int width = 0;
  int channels = 3;
  bool has_palette = false;

  // For one band of more than 8 bits, which keeps its values.
  std::optional<DType> deep_dtype;
};

// For JPEG and PNG it reads only the header.
[[nodiscard]] PictureFacts facts_of_picture(ByteSpan file);

// Height × width × `channels`.
[[nodiscard]] Array upright_pixels(ByteSpan file, int channels, bool is_mask);

// The file's own values, as height × width, or with the bands last if there are several.
[[nodiscard]] Array upright_values(ByteSpan file, bool is_mask);

// From bands × height × width to height × width × bands.
[[nodiscard]] Array with_bands_last(const Array& bands);

}  // namespace headrace
