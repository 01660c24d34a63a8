#pragma once

// Views of the bytes that encode_sample() gives, once they are not compressed. Both throw
// FormatError if the bytes do not suit the field.

#include "formats/codecs/image.h"
#include "headrace/schema.h"

namespace headrace {

[[nodiscard]] StoredImage stored_image(const Field& field, ByteSpan bytes);

// For any field that is not an image.
[[nodiscard]] StoredArray stored_array(const Field& field, ByteSpan value);

}  // namespace headrace
