#pragma once

#include <cstdint>

namespace headrace {

// A counter-based random stream (SplitMix64). The same key gives the same draws on every machine.
class Random {
 public:
  explicit constexpr Random(std::uint64_t key) : state_(mix(key + kStep)) {}

  // An independent stream for `key`. It leaves this one as it is.
  [[nodiscard]] constexpr Random fork(std::uint64_t key) const {
    return Random(state_ ^ mix(key - kStep));
  }

  constexpr std::uint64_t bits() { return mix(state_ += kStep); }

  // Uniform in [0, bound). Requires bound > 0.
  constexpr std::int64_t below(std::int64_t bound) {
    return static_cast<std::int64_t>((static_cast<__uint128_t>(bits()) * bound) >> 64);
  }

  // Uniform in [low, high).
  constexpr double uniform(double low = 0, double high = 1) {
    return low + (high - low) * (static_cast<double>(bits() >> 11) * 0x1p-53);
  }

  // For <random>'s distributions and std::shuffle, whose results depend on the standard library.
  using result_type = std::uint64_t;
  static constexpr result_type min() { return 0; }
  static constexpr result_type max() { return ~result_type{0}; }
  constexpr result_type operator()() { return bits(); }

 private:
  static constexpr std::uint64_t kStep = 0x9e3779b97f4a7c15;

  static constexpr std::uint64_t mix(std::uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  std::uint64_t state_;
};

}  // namespace headrace
