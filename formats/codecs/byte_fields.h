#pragma once

// Reads the fields of an image file's headers, with their bounds checked.

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/pixels.h"
#include "headrace/error.h"

namespace headrace {

[[noreturn]] inline void refuse_cut_image() { throw FormatError("the image is cut short"); }

inline bool has_text(ByteSpan bytes, std::size_t at, std::string_view text) {
  return bytes.size() >= at + text.size() &&
         std::string_view(reinterpret_cast<const char*>(bytes.data() + at), text.size()) == text;
}

// These three throw FormatError if `bytes` ends too soon. A number is unsigned, of 1 to 4 bytes.
inline ByteSpan bytes_at(ByteSpan bytes, std::size_t at, std::size_t size) {
  if (at > bytes.size() || size > bytes.size() - at) refuse_cut_image();
  return bytes.subspan(at, size);
}

inline std::int64_t big_endian_at(ByteSpan bytes, std::size_t at, int size) {
  std::int64_t value = 0;
  for (const std::uint8_t byte : bytes_at(bytes, at, size)) value = value << 8 | byte;
  return value;
}

inline std::int64_t little_endian_at(ByteSpan bytes, std::size_t at, int size) {
  const ByteSpan field = bytes_at(bytes, at, size);
  std::int64_t value = 0;
  for (int i = size - 1; i >= 0; --i) value = value << 8 | field[i];
  return value;
}

// Value number `i` of a row of values of 1 to 16 bits each, packed with the high bits first.
inline int packed_value(const std::uint8_t* row, std::size_t i, int bits) {
  const std::size_t end = (i + 1) * bits;
  int window = 0;
  for (std::size_t at = i * bits / 8; at * 8 < end; ++at) window = window << 8 | row[at];
  const std::size_t spare_bits = (8 - end % 8) % 8;
  return window >> spare_bits & ((1 << bits) - 1);
}

}  // namespace headrace
