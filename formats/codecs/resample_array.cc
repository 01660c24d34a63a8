#include "formats/codecs/resample_array.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <span>
#include <utility>
#include <vector>

#include "base/numbers.h"

namespace headrace {
namespace {

// The neighbouring source values that make one value of the result.
struct Taps {
  int first = 0;
  std::vector<double> weights;
};

double filter_reach(Filter filter) {
  if (filter == Filter::kBilinear) return 1;
  return filter == Filter::kLanczos ? 3 : 2;
}

double sinc(double x) {
  if (x == 0) return 1;
  return std::sin(std::numbers::pi * x) / (std::numbers::pi * x);
}

// A triangle, Lanczos' windowed sinc, or Keys' cubic with a = -0.5.
double filter_weight(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (filter == Filter::kBilinear) return std::max(1 - x, 0.0);
  if (filter == Filter::kLanczos) return x < 3 ? sinc(x) * sinc(x / 3) : 0;
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  if (x < 2) return ((-0.5 * x + 2.5) * x - 4) * x + 2;
  return 0;
}

std::vector<Taps> taps_along_axis(int from, int to, Filter filter) {
  const double step = static_cast<double>(from) / to;
  const double stretch = std::max(step, 1.0);  // Shrinking widens the filter, against aliasing.
  const double reach = filter_reach(filter) * stretch;
  std::vector<Taps> all(to);
  for (int i = 0; i < to; ++i) {
    Taps& taps = all[i];
    if (from == to) {  // Even a weight of 0 would spread a NaN.
      taps = {i, {1}};
      continue;
    }
    const double centre = (i + 0.5) * step;
    taps.first = std::max(static_cast<int>(centre - reach + 0.5), 0);
    const int end = std::min(static_cast<int>(centre + reach + 0.5), from);
    double sum = 0;
    for (int at = taps.first; at < end; ++at)
      sum += taps.weights.emplace_back(filter_weight(filter, (at + 0.5 - centre) / stretch));
    for (double& weight : taps.weights) weight /= sum;
  }
  return all;
}

// Stores values as `dtype`. The longer filters overshoot, so integers are clamped.
void store_resampled(std::span<double> values, DType dtype, std::uint8_t* out) {
  if (!is_floating(dtype)) {
    const bool is_signed = name_of(dtype).starts_with("int");
    const int bits = dtype == DType::kBool ? 1 : static_cast<int>(8 * size_of(dtype));
    const double limit = std::ldexp(1.0, is_signed ? bits - 1 : bits);
    const double max = std::floor(std::nextafter(limit, 0));
    for (double& value : values)
      value = std::clamp(std::nearbyint(value), is_signed ? -limit : 0, max);
  }
  convert_numbers(DType::kFloat64, values.data(), dtype, out, values.size());
}

}  // namespace

Array resample_array(const Array& image, int to_height, int to_width, Filter filter) {
  Shape shape = image.shape();
  const auto from_height = static_cast<int>(std::exchange(shape[shape.size() - 2], to_height));
  const auto from_width = static_cast<int>(std::exchange(shape.back(), to_width));
  const std::size_t bands = shape.size() == 3 ? shape[0] : 1;
  const DType dtype = image.dtype();
  Array result(dtype, std::move(shape));
  const std::vector<Taps> across = taps_along_axis(from_width, to_width, filter);
  const std::vector<Taps> down = taps_along_axis(from_height, to_height, filter);
  std::vector<double> source_row(from_width);
  std::vector<double> narrowed(static_cast<std::size_t>(from_height) * to_width);
  std::vector<double> result_row(to_width);
  const auto* in = static_cast<const std::uint8_t*>(image.data());
  auto* out = static_cast<std::uint8_t*>(result.data());
  for (std::size_t band = 0; band < bands; ++band) {
    double* next = narrowed.data();
    for (int y = 0; y < from_height; ++y) {
      convert_numbers(dtype, in, DType::kFloat64, source_row.data(), from_width);
      in += from_width * size_of(dtype);
      for (const auto& [first, weights] : across) {
        double sum = 0;
        for (std::size_t k = 0; k < weights.size(); ++k) sum += weights[k] * source_row[first + k];
        *next++ = sum;
      }
    }
    for (const auto& [first, weights] : down) {
      std::ranges::fill(result_row, 0);
      for (std::size_t k = 0; k < weights.size(); ++k) {
        const double* row = &narrowed[(first + k) * to_width];
        for (int x = 0; x < to_width; ++x) result_row[x] += weights[k] * row[x];
      }
      store_resampled(result_row, dtype, out);
      out += to_width * size_of(dtype);
    }
  }
  return result;
}

}  // namespace headrace
