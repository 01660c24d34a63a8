#pragma once

// Pillow's resize, one direction at a time, with 8 bits between the two. The GPU computes the
// weights itself, which spares the host their time and the bus their bytes.

#include <cstdint>

#include "transforms/gpu/block.h"

namespace headrace::gpu {

inline constexpr int kWeightBits = 22;  // Pillow's.

// ResizeJob::weights. Neighbouring outputs lie side by side, as do the threads that read them.
class WeightTable {
 public:
  HEADRACE_DEVICE WeightTable(const Block& block, const Placed<ResizeJob>& placed)
      : numbers_(block.view<int>(placed.scratch, placed.job.weights)),
        outputs_(placed.job.outputs) {}

  // `output` counts from the first of ResizeJob::to, and an input from the first of its `from`.
  [[nodiscard]] HEADRACE_DEVICE int& first_input(int output) const { return numbers_[output]; }
  [[nodiscard]] HEADRACE_DEVICE int& taps(int output) const { return numbers_[outputs_ + output]; }
  [[nodiscard]] HEADRACE_DEVICE int& weight(int output, int tap) const {
    return numbers_[std::int64_t{2 + tap} * outputs_ + output];
  }

 private:
  Span<int> numbers_;
  int outputs_;
};

HEADRACE_DEVICE double filter_at(Filter filter, double distance) {
  const double x = distance < 0 ? -distance : distance;
  if (filter == Filter::kBilinear) return x < 1 ? 1 - x : 0;
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  if (x < 2) return (((x - 5) * x + 8) * x - 4) * -0.5;
  return 0;
}

HEADRACE_DEVICE void compute_weights(const Block& block) {
  const Placed<ResizeJob>& placed = block.job<ResizeJob>();
  const ResizeJob job = placed.job;
  const ResizeAxis& axis = job.axis;
  const WeightTable table(block, placed);
  if (axis.filter == Filter::kNearest) {
    // Each position is the sum of those before it, so one thread does them all.
    block.each_item(1, [&](int /*item*/) {
      const int end_output = job.first_output + job.outputs;
      axis.each_nearest(job.first_output, end_output, [&](int output_of_all, int input) {
        const int output = output_of_all - job.first_output;
        table.first_input(output) = input - job.first_input;
        table.taps(output) = 1;
        table.weight(output, 0) = 1 << kWeightBits;
      });
    });
    return;
  }

  block.each_item(job.outputs, [&](int output) {
    const double center = axis.center(job.first_output + output);
    const int first = axis.first_input(job.first_output + output);
    const int taps = axis.end_input(job.first_output + output) - first;
    const double inverse_stretch = 1 / axis.stretch();
    const auto exact_weight = [&](int tap) {
      return filter_at(axis.filter, (first + tap - center + 0.5) * inverse_stretch);
    };
    table.first_input(output) = first - job.first_input;
    table.taps(output) = taps;
    double sum = 0;
    for (int tap = 0; tap < taps; ++tap) sum += exact_weight(tap);
    for (int tap = 0; tap < taps; ++tap) {
      const double weight = exact_weight(tap) / sum * (1 << kWeightBits);
      table.weight(output, tap) = static_cast<int>(weight + (weight < 0 ? -0.5 : 0.5));
    }
  });
}

// The weighted sum of the pixels that `pixel_at(input)` gives.
template <typename PixelAt>
HEADRACE_DEVICE Pixel weigh_pixels(const WeightTable& table, int output, const PixelAt& pixel_at) {
  const int first = table.first_input(output);
  const int taps = table.taps(output);
  constexpr int kHalf = 1 << (kWeightBits - 1);
  int red = kHalf;
  int green = kHalf;
  int blue = kHalf;
  for (int tap = 0; tap < taps; ++tap) {
    const Pixel pixel = pixel_at(first + tap);
    const int weight = table.weight(output, tap);
    red += level_of(pixel, 0) * weight;
    green += level_of(pixel, 1) * weight;
    blue += level_of(pixel, 2) * weight;
  }
  return to_pixel(red >> kWeightBits, green >> kWeightBits, blue >> kWeightBits);
}

HEADRACE_DEVICE void resize_lines(const Block& block) {
  const Placed<ResizeJob>& placed = block.job<ResizeJob>();
  const ResizeJob& job = placed.job;
  const WeightTable table(block, placed);
  const PixelRows from(block, placed.scratch, job.from);
  const PixelRows to(block, placed.scratch, job.to);
  if (job.is_vertical) {
    block.each_pixel(job.to.height, job.to.width, [&](int y, int x) {
      to(y, x) = weigh_pixels(table, y, [&](int input) { return from(input, x); });
    });
  } else {
    block.each_pixel(job.to.height, job.to.width, [&](int y, int x) {
      to(y, x) = weigh_pixels(table, x, [&](int input) { return from(y, input); });
    });
  }
}

}  // namespace headrace::gpu
