#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace headrace {

using ByteSpan = std::span<const std::uint8_t>;

// Above any camera's or scanner's image, and low enough that a forged header cannot take all
// memory.
inline constexpr std::int64_t kMaxPixels = std::int64_t{1} << 28;

struct Rect {
  int top = 0;
  int left = 0;
  int height = 0;
  int width = 0;

  bool operator==(const Rect&) const = default;
};

// A view of an 8-bit image with one plane per channel. Every kernel works on planes, since a
// vector of neighbouring values then belongs to one channel.
template <typename Byte>
struct Planes {
  Byte* data = nullptr;
  int channels = 0;
  int height = 0;
  int width = 0;
  std::ptrdiff_t row_stride = 0;
  std::ptrdiff_t plane_stride = 0;

  static Planes dense(Byte* data, int channels, int height, int width) {
    return {data, channels, height, width, width, std::ptrdiff_t{height} * width};
  }

  [[nodiscard]] Byte* row(int channel, int y) const {
    return data + channel * plane_stride + y * row_stride;
  }

  [[nodiscard]] Planes crop(const Rect& rect) const {
    return {
        row(0, rect.top) + rect.left, channels, rect.height, rect.width, row_stride, plane_stride};
  }

  operator Planes<const Byte>() const {  // NOLINT(google-explicit-constructor)
    return {data, channels, height, width, row_stride, plane_stride};
  }
};

using Pixels = Planes<const std::uint8_t>;
using MutablePixels = Planes<std::uint8_t>;

// Kernels may read, but not use, this many bytes past the last pixel of any Pixels. Scratch
// memory has that slack, and in a dataset file the directory follows the last sample.
inline constexpr std::size_t kPixelSlack = 64;

// Memory that one thread reuses from sample to sample. It only grows, and starts as zeros. When it
// is destroyed, a large one goes back to the system at once.
class Scratch {
 public:
  // At least `bytes` and the slack, aligned to 64. The earlier contents may be lost.
  std::uint8_t* reserve(std::size_t bytes);

  MutablePixels pixels(int channels, int height, int width) {
    return MutablePixels::dense(reserve(std::size_t{1} * channels * height * width), channels,
                                height, width);
  }

 private:
  struct Release {
    std::size_t capacity;
    void operator()(std::uint8_t* memory) const;
  };

  std::unique_ptr<std::uint8_t, Release> memory_{nullptr, Release{0}};
};

// Between planes and rows of interleaved channels (H×W×C, dense).
void interleave(const Pixels& from, std::uint8_t* to);
void deinterleave(const std::uint8_t* from, const MutablePixels& to);

}  // namespace headrace
