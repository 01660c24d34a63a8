#pragma once

// The noise with which a rectangle is erased. kNoiseBits random bits choose each value.

#include <array>
#include <cmath>
#include <cstddef>
#include <numbers>

namespace headrace {

inline constexpr int kNoiseBits = 12;
using Quantiles = std::array<float, 1 << kNoiseBits>;

// By Newton's method, each from the one before.
inline Quantiles compute_normal_quantiles() {
  Quantiles quantiles;
  double x = -3.5;
  for (std::size_t i = 0; i < quantiles.size(); ++i) {
    const double wanted = (static_cast<double>(i) + 0.5) / quantiles.size();
    for (int iteration = 0; iteration < 8; ++iteration) {
      const double excess = std::erfc(-x / std::numbers::sqrt2) / 2 - wanted;
      x -= excess * std::sqrt(2 * std::numbers::pi) * std::exp(x * x / 2);
    }
    quantiles[i] = static_cast<float>(x);
  }
  return quantiles;
}

// Those of the standard normal distribution. A look-up is twenty times as fast as a draw by
// formula.
inline const Quantiles& normal_quantiles() {
  static const Quantiles kQuantiles = compute_normal_quantiles();
  return kQuantiles;
}

}  // namespace headrace
