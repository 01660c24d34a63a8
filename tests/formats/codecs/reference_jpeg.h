#pragma once

// libjpeg-turbo in its plainest use: the yardstick of the tests, the fuzzers and the benchmark.

#include <csetjmp>
#include <cstdio>
// jpeglib.h needs <cstdio>.
#include <jpeglib.h>

#include "base/pixels.h"
#include "headrace/array.h"

namespace headrace {

struct ReferenceImage {
  int height = 0;
  int width = 0;
  int channels = 0;
  Bytes pixels;  // H×W×C.

  [[nodiscard]] Bytes crop(const Rect& region) const {
    Bytes part;
    for (std::ptrdiff_t y = region.top; y < region.top + region.height; ++y) {
      const auto row = pixels.begin() + (y * width + region.left) * channels;
      part.insert(part.end(), row, row + std::ptrdiff_t{region.width} * channels);
    }
    return part;
  }
};

// Decodes the whole image to RGB, or CMYK if it has four components. Returns false on an error,
// and for a larger image than `most_pixels`, of which it gives only the size.
inline bool reference_decode(ByteSpan jpeg, int shrink, ReferenceImage& image,
                             std::int64_t most_pixels = kMaxPixels) {
  std::jmp_buf jump;
  jpeg_error_mgr errors{};
  jpeg_decompress_struct info{.err = jpeg_std_error(&errors), .client_data = &jump};
  errors.emit_message = [](j_common_ptr, int) {};
  errors.error_exit = [](j_common_ptr failed) {
    std::longjmp(*static_cast<std::jmp_buf*>(failed->client_data), 1);
  };
  if (setjmp(jump) != 0) {
    jpeg_destroy_decompress(&info);
    return false;
  }
  jpeg_create_decompress(&info);
  jpeg_mem_src(&info, jpeg.data(), jpeg.size());
  jpeg_read_header(&info, TRUE);
  info.scale_num = 1;
  info.scale_denom = shrink;
  if (info.num_components == 1) info.out_color_space = JCS_RGB;
  jpeg_calc_output_dimensions(&info);
  image.height = static_cast<int>(info.output_height);
  image.width = static_cast<int>(info.output_width);
  image.channels = info.output_components;
  if (std::int64_t{image.height} * image.width * shrink * shrink > most_pixels)
    std::longjmp(jump, 1);
  jpeg_start_decompress(&info);
  const std::size_t stride = std::size_t{info.output_width} * image.channels;
  image.pixels.resize(stride * image.height);
  while (info.output_scanline < info.output_height) {
    std::uint8_t* row = &image.pixels[info.output_scanline * stride];
    jpeg_read_scanlines(&info, &row, 1);
  }
  jpeg_destroy_decompress(&info);
  return true;
}

inline Bytes interleaved(const Pixels& pixels) {
  Bytes bytes(std::size_t{1} * pixels.channels * pixels.height * pixels.width);
  interleave(pixels, bytes.data());
  return bytes;
}

}  // namespace headrace
