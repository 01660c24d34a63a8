#pragma once

// The kernels that follow the resize: windows and tables, the write into the batch, and mixing.
// Floats are rounded after each operation, as on the CPU, so no compiler may fuse two.

#include <bit>
#include <cstdint>

#include "base/numbers.h"
#include "transforms/gpu/block.h"
#include "transforms/kernels/noise.h"

namespace headrace::gpu {

// Each written type has a struct that stores a float, rounded to the nearest with ties to even, and
// loads one.

struct UInt8Values {
  using Value = std::uint8_t;
  static HEADRACE_DEVICE Value from_float(float value) { return static_cast<Value>(value); }
  static HEADRACE_DEVICE float to_float(Value value) { return value; }
};

struct Float32Values {
  using Value = std::uint32_t;
  static HEADRACE_DEVICE Value from_float(float value) { return std::bit_cast<Value>(value); }
  static HEADRACE_DEVICE float to_float(Value bits) { return std::bit_cast<float>(bits); }
};

// By hand, since the oldest GPUs that we build for have no instruction for it.
struct BFloat16Values {
  using Value = std::uint16_t;
  static HEADRACE_DEVICE Value from_float(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
    return is_nan ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
  static HEADRACE_DEVICE float to_float(Value bits) {
    return std::bit_cast<float>(std::uint32_t{bits} << 16);
  }
};

struct Float16Values {
  using Value = std::uint16_t;
  static HEADRACE_DEVICE Value from_float(float value) {
    Value bits = 0;
#ifdef __CUDACC__
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    bits = to_float16(value);
#endif
    return bits;
  }
  static HEADRACE_DEVICE float to_float(Value bits) {
    float value = 0;
#ifdef __CUDACC__
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
#else
    convert_numbers(DType::kFloat16, &bits, DType::kFloat32, &value, 1);
#endif
    return value;
  }
};

// Calls `work` with the struct of `dtype`.
template <typename Work>
HEADRACE_DEVICE void with_values_of(DType dtype, const Work& work) {
  if (dtype == DType::kUInt8) {
    work(UInt8Values());
  } else if (dtype == DType::kFloat16) {
    work(Float16Values());
  } else if (dtype == DType::kBFloat16) {
    work(BFloat16Values());
  } else {
    work(Float32Values());
  }
}

HEADRACE_DEVICE bool contains(const Rect& rect, int y, int x) {
  return y >= rect.top && y < rect.top + rect.height && x >= rect.left &&
         x < rect.left + rect.width;
}

class ShownPixels {
 public:
  HEADRACE_DEVICE ShownPixels(const Block& block, const DeviceSpan& scratch, const Shown& shown)
      : shown_(shown),
        pixels_(block, scratch, shown.image),
        table_(block.view<std::uint8_t>(shown.table)) {}

  HEADRACE_DEVICE Pixel operator()(int y, int x) const {
    const Window& window = shown_.window;
    const int row =
        source_position(window.y.origin + window.y.step * y, shown_.image.height, window.mode);
    const int column =
        source_position(window.x.origin + window.x.step * x, shown_.image.width, window.mode);
    const Pixel pixel = row < 0 || column < 0
                            ? to_pixel(window.fill[0], window.fill[1], window.fill[2])
                            : pixels_(row, column);
    if (table_.empty()) return pixel;
    return to_pixel(table_[level_of(pixel, 0)], table_[256 + level_of(pixel, 1)],
                    table_[512 + level_of(pixel, 2)]);
  }

 private:
  Shown shown_;
  PixelRows pixels_;
  Span<const std::uint8_t> table_;
};

// Pillow's rounding of the ITU-R 601 weights.
HEADRACE_DEVICE int grey_level_of(Pixel pixel) {
  const int sum =
      level_of(pixel, 0) * 19595 + level_of(pixel, 1) * 38470 + level_of(pixel, 2) * 7471;
  return (sum + 0x8000) >> 16;
}

HEADRACE_DEVICE void edit_pixels(const Block& block) {
  const Placed<EditJob>& placed = block.job<EditJob>();
  const EditJob job = placed.job;
  const ShownPixels from(block, placed.scratch, job.from);
  const PixelRows to(block, placed.scratch, job.to);
  block.each_pixel(job.to.height, job.to.width, [&](int y, int x) {
    Pixel pixel = from(y, x);
    if (job.change == EditJob::kFill && contains(job.filled, y, x)) {
      pixel = to_pixel(job.colour[0], job.colour[1], job.colour[2]);
    } else if (job.change == EditJob::kToGrey) {
      pixel = grey_level_of(pixel) * kGreyPixel;
    }
    to(y, x) = pixel;
  });
}

// What `random` gives after `skipped` other draws. Its state is a counter, so it can jump.
HEADRACE_DEVICE std::uint64_t later_bits(Random random, std::uint64_t skipped) {
  const auto state = std::bit_cast<std::uint64_t>(random);
  random.bits();
  const std::uint64_t step = std::bit_cast<std::uint64_t>(random) - state;
  return std::bit_cast<Random>(state + skipped * step).bits();
}

// The CPU paints a patch channel by channel and row by row. Each row starts with a new draw, and
// one draw serves five values.
HEADRACE_DEVICE float patch_value(const Patch& patch, const Span<const float>& quantiles,
                                  int channel, int y, int x) {
  if (!patch.has_noise) return patch.mean[channel];
  constexpr int kValuesPerDraw = 64 / kNoiseBits;
  const int draws_per_row = (patch.rect.width + kValuesPerDraw - 1) / kValuesPerDraw;
  const std::int64_t row = channel * patch.rect.height + y - patch.rect.top;
  const int column = x - patch.rect.left;
  const std::uint64_t bits = later_bits(patch.noise, row * draws_per_row + column / kValuesPerDraw);
  const auto quantile = (bits >> (column % kValuesPerDraw * kNoiseBits)) % (1 << kNoiseBits);
  return patch.mean[channel] + patch.deviation[channel] * quantiles[quantile];
}

HEADRACE_DEVICE void write_values(const Block& block) {
  const Placed<WriteJob>& placed = block.job<WriteJob>();
  const WriteJob job = placed.job;
  const ShownPixels from(block, placed.scratch, job.from);
  const Span<const Patch> patches = block.view<Patch>(job.patches);
  const Span<const float> quantiles = block.view<float>(block.arguments.quantiles);
  const int channels = job.from.image.channels;
  const std::int64_t area = std::int64_t{job.place.height} * job.place.width;
  const int pixel_stride = job.format.channels_last ? channels : 1;
  const std::int64_t channel_stride = job.format.channels_last ? 1 : area;

  with_values_of(job.format.dtype, [&](auto values) {
    using Value = typename decltype(values)::Value;
    const Span<Value> out = block.view<Value>(placed.out);
    block.each_pixel(job.place.height, job.place.width, [&](int y, int x) {
      const std::int64_t at = (std::int64_t{y} * job.place.width + x) * pixel_stride;
      if (y >= job.from.window.y.size || x >= job.from.window.x.size) {
        for (int c = 0; c < channels; ++c) {
          out[at + c * channel_stride] = static_cast<Value>(job.place.padding);
        }
        return;
      }

      int last_patch = job.patch_count - 1;
      while (last_patch >= 0 && !contains(patches[last_patch].rect, y, x)) --last_patch;
      if (last_patch >= 0) {
        for (int c = 0; c < channels; ++c) {
          const float value = patch_value(patches[last_patch], quantiles, c, y, x);
          out[at + c * channel_stride] = values.from_float(value);
        }
        return;
      }

      const Pixel pixel = from(y, x);
      HEADRACE_UNROLL
      for (int c = 0; c < 3; ++c) {  // A fixed count keeps the format in registers.
        if (c >= channels) break;
        const auto level = static_cast<float>(level_of(pixel, c));
        const float value = (level - job.format.offset[c]) * job.format.scale[c];
        out[at + c * channel_stride] = values.from_float(value);
      }
    });
  });
}

// Each image takes from the one before it as that was, and the first from the last. So a thread
// takes one position through all the images, and needs no second copy of the batch.
HEADRACE_DEVICE void mix_images(const Block& block) {
  const Placed<MixJob>& placed = block.job<MixJob>();
  const MixJob job = placed.job;
  const ImageStack& images = job.images;
  const int pixel_values = images.channels_last ? images.channels : 1;
  const int row_values = job.rect.width * pixel_values;
  const std::int64_t image_values = images.channels * images.height * images.width;

  with_values_of(images.dtype, [&](auto values) {
    using Value = typename decltype(values)::Value;
    const Span<Value> out = block.view<Value>(placed.out);
    block.each_item(images.channels * job.rect.height * job.rect.width, [&](int item) {
      const int plane = item / row_values / job.rect.height;
      const int y = job.rect.top + item / row_values % job.rect.height;
      const int row_start = (plane * images.height + y) * images.width + job.rect.left;
      const int at = row_start * pixel_values + item % row_values;
      Value other = out[(images.count - 1) * image_values + at];
      for (int image = 0; image < images.count; ++image) {
        Value& mixed = out[image * image_values + at];
        const Value own = mixed;
        if (job.blends) {
          mixed = values.from_float(values.to_float(other) * job.other_share +
                                    values.to_float(own) * job.own_share);
        } else {
          mixed = other;
        }
        other = own;
      }
    });
  });
}

}  // namespace headrace::gpu
