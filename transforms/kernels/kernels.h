#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "base/pixels.h"
#include "formats/codecs/resize.h"
#include "headrace/array.h"

namespace headrace {

// What each level of each channel becomes.
using Levels = std::array<std::uint8_t, 256>;
using Table = std::array<Levels, 3>;

// As Pillow's Image.transform: with m = `matrix`, the point (x, y) of the result shows the source's
// (m0 x + m1 y + m2, m3 x + m4 y + m5) / (m6 x + m7 y + 1).
struct Warp {
  std::array<double, 8> matrix = {};
  int height = 0;
  int width = 0;
  Filter filter = Filter::kNearest;
  std::array<std::uint8_t, 3> fill = {};
};

// A warp that interpolates reads this far around its source, where the edge must be repeated.
inline constexpr int kWarpMargin = 2;

// Pillow's Image.blend, for one level.
inline std::uint8_t blend(int from, int to, float factor) {
  const auto level =
      static_cast<int>(static_cast<float>(from) + factor * static_cast<float>(to - from));
  return static_cast<std::uint8_t>(level < 0 ? 0 : level > 255 ? 255 : level);
}

// The loops over pixels, with Pillow's arithmetic. Images are dense unless a line says otherwise,
// and a result lies in Scratch memory, since a kernel may write into its slack.
struct Kernels {
  // `from` need not be dense.
  void (*map)(const Pixels& from, const Table& table, const MutablePixels& to);
  void (*warp)(const Pixels& from, const Warp& warp, const MutablePixels& to);

  // These three take three channels.
  void (*to_grey)(const Pixels& from, std::uint8_t* to);
  void (*saturate)(const MutablePixels& image, float factor);
  void (*turn_hue)(const MutablePixels& image, int by);

  std::int64_t (*sum)(ByteSpan levels);

  // The minimum and the maximum.
  std::array<std::uint8_t, 2> (*range)(ByteSpan levels);

  void (*sharpen)(const Pixels& from, float factor, const MutablePixels& to);

  // Each weight is in units of 2^-15, for the two pixels at that distance, so the first counts
  // twice. `from` has margins for them.
  void (*blur)(const Pixels& from, std::span<const std::int16_t> down,
               std::span<const std::int16_t> across, const MutablePixels& to);

  // own = own * share + other * (1 - share), for `count` float16, bfloat16 or float32 values.
  void (*mix)(DType dtype, void* own, const void* other, std::size_t count, double share);
};

// The kernels that are compiled for this processor.
const Kernels& kernels();

}  // namespace headrace
