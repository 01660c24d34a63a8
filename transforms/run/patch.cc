#include "transforms/run/patch.h"

#include <cmath>
#include <numbers>
#include <type_traits>

#include "base/numbers.h"
#include "transforms/plan/step.h"

namespace headrace {
namespace {

constexpr int kNoiseBits = 12;
using Quantiles = std::array<float, 1 << kNoiseBits>;

// Of the standard normal. A look-up is twenty times as fast as a draw by formula.
const Quantiles& normal_quantiles() {
  static const Quantiles kQuantiles = [] {
    Quantiles all;
    double x = -3.5;
    for (std::size_t i = 0; i < all.size(); ++i) {
      const double wanted = (static_cast<double>(i) + 0.5) / all.size();
      for (int step = 0; step < 8; ++step) {  // Newton's method, from the one before.
        x -= (std::erfc(-x / std::numbers::sqrt2) / 2 - wanted) * std::sqrt(2 * std::numbers::pi) *
             std::exp(x * x / 2);
      }
      all[i] = static_cast<float>(x);
    }
    return all;
  }();
  return kQuantiles;
}

template <typename Convert>
void paint_as(const Patch& patch, const FieldSpec& spec, int height, int width, void* image,
              const Convert& convert) {
  const Rect rect = patch.rect;
  const std::ptrdiff_t step = spec.channels_last ? spec.channels : 1;
  const std::ptrdiff_t plane = spec.channels_last ? 1 : std::ptrdiff_t{height} * width;
  Random random = patch.noise.value_or(Random(0));
  for (int c = 0; c < spec.channels; ++c) {
    const auto value = static_cast<float>((patch.value[c] - spec.offset[c]) * spec.scale[c]);
    const auto deviation = static_cast<float>(patch.deviation[c] * spec.scale[c]);
    const auto plain = convert(value);
    for (std::ptrdiff_t y = rect.top; y < rect.top + rect.height; ++y) {
      auto* out = static_cast<std::invoke_result_t<Convert, float>*>(image) + c * plane +
                  (y * width + rect.left) * step;
      if (!patch.noise) {
        for (int x = 0; x < rect.width; ++x) out[x * step] = plain;
        continue;
      }
      const Quantiles& quantiles = normal_quantiles();
      for (int x = 0; x < rect.width;) {
        std::uint64_t bits = random.bits();
        for (int i = 0; i < 64 / kNoiseBits && x < rect.width; ++i, bits >>= kNoiseBits)
          out[x++ * step] = convert(value + deviation * quantiles[bits % quantiles.size()]);
      }
    }
  }
}

}  // namespace

void paint(const Patch& patch, const FieldSpec& spec, int height, int width, void* image) {
  if (spec.dtype == DType::kFloat32) {
    paint_as(patch, spec, height, width, image, [](float value) { return value; });
  } else {
    paint_as(patch, spec, height, width, image,
             spec.dtype == DType::kFloat16 ? to_float16 : to_bfloat16);
  }
}

}  // namespace headrace
