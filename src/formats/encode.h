#pragma once

#include <cstdint>

#include "formats/layout.h"
#include "formats/tally.h"
#include "headrace/schema.h"
#include "headrace/writer.h"

namespace headrace {

// A value as the file holds it. `size` is greater than that of `bytes` if they are compressed.
struct EncodedValue {
  Bytes bytes;
  std::uint64_t size = 0;
};

// Throws ArgumentError for a setting that is out of range.
void check_image_storage(const ImageStorage& storage);

// Checks that `value` suits the field, and encodes it. Any thread may call it.
EncodedValue encode_value(const Field& field, Value value, std::int64_t sample,
                          const ImageStorage& storage, Tally& tally);

}  // namespace headrace
