#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>

#include "formats/codecs/image.h"
#include "formats/file/layout.h"
#include "support/datasets.h"

namespace headrace {

// A JPEG of noise that is large enough for a seek index. Every sixth is a PNG instead, and every
// fifth is grey.
inline Bytes photo(std::int64_t i) {
  const int channels = i % 5 == 4 ? 1 : 3;
  const int height = 48 + static_cast<int>(i % 4) * 7;
  const int width = 120 - static_cast<int>(i % 3) * 9;
  const Array levels = noise({channels * height * width + std::int64_t{kPixelSlack}}, i);
  const Pixels pixels = Pixels::dense(levels.as<std::uint8_t>().data(), channels, height, width);
  return i % 6 == 5 ? encode_png(pixels) : encode_jpeg(pixels, 98);
}

inline Dataset photo_dataset(const std::filesystem::path& path, std::int64_t size) {
  return write_dataset(path, {Field::image("image"), Field::label("label", {"a", "b", "c"})}, size,
                       [](std::int64_t i) { return Sample{photo(i), i % 3}; });
}

// Leaves no valid Huffman code in a JPEG of photo_dataset(), and gives it the right checksum again.
inline void damage_stream(const std::filesystem::path& path, std::int64_t sample) {
  Bytes file = file_bytes(path);
  const std::span<std::uint8_t> jpeg = std::ranges::search(file, photo(sample));
  const std::uint8_t* start = jpeg.data() - sizeof(ImageHeader);
  const ByteSpan stored(start,
                        sizeof(ImageHeader) + jpeg.size() + load<ImageHeader>(start).index_size);
  const Cell cell{.size = static_cast<std::uint32_t>(stored.size())};
  const std::uint64_t before = cell.checksum_of(stored, sample, 0);
  const std::span<std::uint8_t> checksum = std::ranges::search(file, bytes_of(before));

  constexpr std::ptrdiff_t kScanHeaderBytes = 14;
  auto byte = std::ranges::search(jpeg, Bytes{0xff, 0xda}).begin() + kScanHeaderBytes;
  for (; jpeg.end() - byte >= 4; byte += 2) {
    byte[0] = 0xff;
    byte[1] = 0;
  }
  const std::uint64_t after = cell.checksum_of(stored, sample, 0);
  std::ranges::copy(bytes_of(after), checksum.begin());
  save(path, file);
}

}  // namespace headrace
