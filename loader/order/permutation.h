#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "headrace/random.h"

namespace headrace {

// A shuffle of [0, size) that stores no table: a Feistel network over the next power of two,
// applied again until the result is in range. The same arguments give the same order everywhere.
class Permutation {
 public:
  Permutation(std::int64_t size, Random random) : size_(size) {
    // Halves of a bit or two mix badly, so a small set is a part of a larger one.
    const std::uint64_t max_value = size_ > 0 ? size_ - 1 : 0;
    const int bits = std::max(kMinBits, static_cast<int>(std::bit_width(max_value)));
    low_bits_ = bits / 2;
    high_bits_ = bits - low_bits_;
    for (std::uint64_t& key : keys_) key = random.bits();
  }

  // In expected constant time. Requires 0 <= position < size.
  [[nodiscard]] std::int64_t operator[](std::int64_t position) const {
    auto value = static_cast<std::uint64_t>(position);
    do {
      value = step(value);
    } while (value >= size_);
    return static_cast<std::int64_t>(value);
  }

  // The same for many, in place. The first loop has no branch, so their multiplications overlap.
  void apply(std::span<std::int64_t> positions) const {
    for (std::int64_t& position : positions) position = static_cast<std::int64_t>(step(position));
    for (std::int64_t& value : positions) {
      if (static_cast<std::uint64_t>(value) >= size_) value = (*this)[value];
    }
  }

 private:
  static constexpr int kMinBits = 8;

  // The network's round function. It gives `bits` bits.
  static std::uint64_t scramble(std::uint64_t half, std::uint64_t key, int bits) {
    const auto product = static_cast<__uint128_t>(half ^ key) * (half ^ 0x9e3779b97f4a7c15);
    const auto low = static_cast<std::uint64_t>(product);
    const auto high = static_cast<std::uint64_t>(product >> 64);
    return ((low ^ high) * 0xbf58476d1ce4e5b9) >> (64 - bits);
  }

  // One pass through the network: a permutation of all values of `low_bits_ + high_bits_` bits.
  [[nodiscard]] std::uint64_t step(std::uint64_t value) const {
    std::uint64_t low = value & ((std::uint64_t{1} << low_bits_) - 1);
    std::uint64_t high = value >> low_bits_;
    for (std::size_t round = 0; round < keys_.size(); round += 2) {
      high ^= scramble(low, keys_[round], high_bits_);
      low ^= scramble(high, keys_[round + 1], low_bits_);
    }
    return high << low_bits_ | low;
  }

  std::uint64_t size_;
  int low_bits_;
  int high_bits_;
  std::array<std::uint64_t, 6> keys_;
};

}  // namespace headrace
