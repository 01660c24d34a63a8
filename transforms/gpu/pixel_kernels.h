#pragma once

// From coefficients to pixels: the IDCT, and then upsampling and colour. The integers are those of
// formats/codecs/jpeg/kernels.cc, and so libjpeg-turbo's.

#include <cstdint>

#include "formats/codecs/jpeg/syntax.h"
#include "transforms/gpu/block.h"

namespace headrace::gpu {

// One dimension of the "islow" IDCT with its butterflies multiplied out, in place: from the 8
// values that lie kStep apart to kSize values. Sums are unsigned, so that wild coefficients wrap
// around as they do on the CPU.
template <int kSize, int kStep>
HEADRACE_DEVICE void transform_line(int* line, std::uint32_t bias, int shift) {
  std::uint32_t x[8];
  HEADRACE_UNROLL
  for (int i = 0; i < 8; ++i) x[i] = line[i * kStep];
  const auto odd = [&](int one, int three, int five, int seven) {
    return x[1] * one + x[3] * three + x[5] * five + x[7] * seven;
  };
  // The outputs `i` from each end share their two terms.
  const auto put_pair = [&](int i, std::uint32_t even_term, std::uint32_t odd_term) {
    line[i * kStep] = static_cast<int>(even_term + odd_term) >> shift;
    line[(kSize - 1 - i) * kStep] = static_cast<int>(even_term - odd_term) >> shift;
  };
  if constexpr (kSize == 8) {
    const std::uint32_t a = (x[0] + x[4]) * 8192 + bias;
    const std::uint32_t b = (x[0] - x[4]) * 8192 + bias;
    const std::uint32_t c = x[2] * 10703 + x[6] * 4433;
    const std::uint32_t d = x[2] * 4433 - x[6] * 10704;
    put_pair(0, a + c, odd(11363, 9633, 6437, 2260));
    put_pair(1, b + d, odd(9633, -2259, -11362, -6436));
    put_pair(2, b - d, odd(6437, -11362, 2261, 9633));
    put_pair(3, a - c, odd(2260, -6436, 9633, -11363));
  } else if constexpr (kSize == 4) {
    const std::uint32_t a = x[0] * 16384 + bias;
    const std::uint32_t c = x[2] * 15137 - x[6] * 6270;
    put_pair(0, a + c, odd(20995, 7373, -4926, -4176));
    put_pair(1, a - c, odd(8697, -17799, 11893, -1730));
  } else if constexpr (kSize == 2) {
    put_pair(0, x[0] * 32768 + bias, odd(29692, -10426, 6967, -5906));
  } else {
    put_pair(0, x[0] * 8192 + bias, 0);
  }
}

using CoefficientRow = Vector<std::int16_t, 8>;

// Turns one block into kSize rows of samples, which lie `stride` apart in `to`. With the loops
// unrolled, the block stays in registers, and undoing the zigzag costs nothing. The casts to 16
// bits change only wild values, as the CPU's lanes do.
template <int kSize>
HEADRACE_DEVICE void transform_block(const Span<const CoefficientRow>& coefficients,
                                     const ComponentPlane& plane,
                                     const Span<Vector<std::uint8_t, kSize>>& to, int stride) {
  constexpr auto kPositions = jpeg::kZigzag;
  int values[64];
  HEADRACE_UNROLL
  for (int row = 0; row < 8; ++row) {
    const CoefficientRow eight = coefficients[row];
    HEADRACE_UNROLL
    for (int i = 0; i < 8; ++i) {
      const int k = 8 * row + i;
      values[kPositions[k]] = static_cast<std::int16_t>(eight.values[i] * plane.quantizers[k]);
    }
  }

  // The factors have this many bits of fraction. The first pass keeps two of them.
  constexpr int kFraction = kSize == 4 ? 14 : (kSize == 2 ? 15 : 13);
  constexpr int kFirstShift = kFraction - 2;
  constexpr int kSecondShift = kFraction + 5;
  HEADRACE_UNROLL
  for (int x = 0; x < 8; ++x) {
    transform_line<kSize, 8>(values + x, 1 << (kFirstShift - 1), kFirstShift);
  }
  HEADRACE_UNROLL
  for (int y = 0; y < kSize; ++y) {
    int* line = values + 8 * y;
    HEADRACE_UNROLL
    for (int x = 0; x < 8; ++x) line[x] = static_cast<std::int16_t>(line[x]);
    constexpr int kMidGreyAndAHalf = (2 * 128 + 1) << (kSecondShift - 1);
    transform_line<kSize, 1>(line, kMidGreyAndAHalf, kSecondShift);
    Vector<std::uint8_t, kSize> samples;
    HEADRACE_UNROLL
    for (int x = 0; x < kSize; ++x) samples.values[x] = clamp_to(line[x], 0, 255);
    to[y * stride] = samples;
  }
}

// A thread for each block, in the order of the plane, so that a warp stores whole rows.
template <int kSize>
HEADRACE_DEVICE void transform_plane(const Block& block, const Placed<DecodeJob>& placed,
                                     const ComponentPlane& plane) {
  const DecodeJob& job = placed.job;
  const auto coefficients = block.view<const CoefficientRow>(placed.scratch, job.coefficients);
  const auto samples = block.view<Vector<std::uint8_t, kSize>>(placed.scratch, plane.samples);
  const int stride = job.columns() * plane.block_columns;
  const int unwanted = (job.layout.wanted_column - job.layout.first_column) * plane.block_columns;
  const int wanted = stride - unwanted;
  block.each_item(job.rows() * plane.block_rows * wanted, [&](int item) {
    const int y = item / wanted;
    const int x = item % wanted + unwanted;
    // An MCU has one or two of a component's blocks each way.
    const int last_row = plane.block_rows - 1;
    const int last_column = plane.block_columns - 1;
    const int mcu = (y >> last_row) * job.columns() + (x >> last_column);
    const int within = plane.first_block + (y & last_row) * plane.block_columns + (x & last_column);
    transform_block<kSize>(coefficients.subspan((mcu * job.mcu_blocks + within) * 8, 8), plane,
                           samples.subspan(y * kSize * stride + x, (kSize - 1) * stride + 1),
                           stride);
  });
}

HEADRACE_DEVICE void inverse_dct(const Block& block) {
  const Placed<DecodeJob>& placed = block.job<DecodeJob>();
  for (int c = 0; c < placed.job.components; ++c) {
    const ComponentPlane& plane = placed.job.planes[c];
    if (plane.block_size == 8) {
      transform_plane<8>(block, placed, plane);
    } else if (plane.block_size == 4) {
      transform_plane<4>(block, placed, plane);
    } else if (plane.block_size == 2) {
      transform_plane<2>(block, placed, plane);
    } else {
      transform_plane<1>(block, placed, plane);
    }
  }
}

// Along one direction, the two chroma samples that a pixel takes from. `near` counts three times,
// and `far` once. They are the same unless chroma is blended.
struct ChromaPair {
  int near = 0;
  int far = 0;
};

// For position `at` of `size` pixels. The image's edges repeat outwards.
HEADRACE_DEVICE ChromaPair chroma_pair(int at, int size, bool is_halved, bool blends) {
  const int near = is_halved ? at >> 1 : at;
  const int neighbour = clamp_to(near + (at & 1) * 2 - 1, 0, (size - 1) >> 1);
  return {near, blends ? neighbour : near};
}

// libjpeg-turbo's "fancy" upsampling rounds its sixteenths up and down in turn.
HEADRACE_DEVICE int upsampling_bias(const jpeg::RegionLayout& layout, int y, int x) {
  if (!layout.halved_across) return (y & 1) == 0 ? 4 : 8;
  if (!layout.blend_down) return (x & 1) == 0 ? 4 : 8;
  return (x & 1) == 0 ? 8 : 7;
}

// `cb` and `cr` are centred on 0. The factors have 15 bits of fraction.
HEADRACE_DEVICE Pixel ycbcr_to_pixel(int luma, int cb, int cr) {
  constexpr int kHalf = 1 << 14;
  const int red = luma + ((45941 * cr + kHalf) >> 15);
  const int green = luma + ((-11277 * cb - 23401 * cr + kHalf) >> 15);
  const int blue = luma + ((58066 * cb + kHalf) >> 15);
  return to_pixel(red, green, blue);
}

// One component's samples, by their place in the whole image.
class SamplePlane {
 public:
  HEADRACE_DEVICE SamplePlane(const Block& block, const Placed<DecodeJob>& placed, int component)
      : samples_(
            block.view<const std::uint8_t>(placed.scratch, placed.job.planes[component].samples)) {
    const ComponentPlane& plane = placed.job.planes[component];
    const jpeg::RegionLayout& layout = placed.job.layout;
    const int top = layout.first_row * plane.block_rows * plane.block_size;
    const int left = layout.first_column * plane.block_columns * plane.block_size;
    stride_ = placed.job.columns() * plane.block_columns * plane.block_size;
    origin_ = top * stride_ + left;
  }

  HEADRACE_DEVICE int operator()(int y, int x) const { return samples_[y * stride_ + x - origin_]; }

 private:
  Span<const std::uint8_t> samples_;
  int stride_ = 0;
  int origin_ = 0;
};

HEADRACE_DEVICE void convert_colour(const Block& block) {
  const Placed<DecodeJob>& placed = block.job<DecodeJob>();
  const DecodeJob& job = placed.job;
  const jpeg::RegionLayout layout = job.layout;
  const int top = job.top;
  const int left = job.left;
  const PixelRows to(block, placed.scratch, job.to);
  const SamplePlane luma(block, placed, 0);
  if (job.components == 1) {
    block.each_pixel(job.to.height, job.to.width,
                     [&](int y, int x) { to(y, x) = luma(top + y, left + x) * kGreyPixel; });
    return;
  }

  const SamplePlane blue(block, placed, 1);
  const SamplePlane red(block, placed, 2);
  block.each_pixel(job.to.height, job.to.width, [&](int to_y, int to_x) {
    const int y = top + to_y;
    const int x = left + to_x;
    const ChromaPair rows = chroma_pair(y, layout.height, layout.halved_down, layout.blend_down);
    const ChromaPair columns =
        chroma_pair(x, layout.width, layout.halved_across, layout.blend_across);
    const int bias = upsampling_bias(layout, y, x);
    const auto upsample = [&](const SamplePlane& plane) {
      const int near = 3 * plane(rows.near, columns.near) + plane(rows.far, columns.near);
      const int far = 3 * plane(rows.near, columns.far) + plane(rows.far, columns.far);
      return ((3 * near + far + bias) >> 4) - 128;
    };
    to(to_y, to_x) = ycbcr_to_pixel(luma(y, x), upsample(blue), upsample(red));
  });
}

HEADRACE_DEVICE void unpack_planes(const Block& block) {
  const Placed<UnpackJob>& placed = block.job<UnpackJob>();
  const Image image = placed.job.to;
  const Span<const std::uint8_t> planes = block.view<std::uint8_t>(placed.job.planes);
  const int plane_stride = placed.job.plane_stride;
  const PixelRows to(block, placed.scratch, image);
  block.each_pixel(image.height, image.width, [&](int y, int x) {
    const int at = y * image.width + x;
    to(y, x) = to_pixel(planes[at], planes[at + plane_stride], planes[at + 2 * plane_stride]);
  });
}

}  // namespace headrace::gpu
