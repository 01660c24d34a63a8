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

  // The same for many, in place.
  void apply(std::span<std::int64_t> positions) const {
    for (std::size_t first = 0; first < positions.size(); first += kChunk) {
      apply_to_chunk(positions.subspan(first, std::min(kChunk, positions.size() - first)));
    }
  }

 private:
  static constexpr int kMinBits = 8;
  static constexpr std::size_t kChunk = 128;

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

  // Takes all values through one round before the next, and has no branch on a value. So the
  // multiplications of neighbouring values overlap, where step() would wait for each in turn.
  void apply_to_chunk(std::span<std::int64_t> values) const {
    std::array<std::uint64_t, kChunk> low;
    std::array<std::uint64_t, kChunk> high;
    std::array<std::size_t, kChunk> places;  // Of the values that need another pass.
    std::size_t count = values.size();
    for (std::size_t i = 0; i < count; ++i) places[i] = i;
    while (count > 0) {
      for (std::size_t i = 0; i < count; ++i) {
        const auto value = static_cast<std::uint64_t>(values[places[i]]);
        low[i] = value & ((std::uint64_t{1} << low_bits_) - 1);
        high[i] = value >> low_bits_;
      }
      for (std::size_t round = 0; round < keys_.size(); round += 2) {
        for (std::size_t i = 0; i < count; ++i) {
          high[i] ^= scramble(low[i], keys_[round], high_bits_);
          low[i] ^= scramble(high[i], keys_[round + 1], low_bits_);
        }
      }
      std::size_t out_of_range = 0;
      for (std::size_t i = 0; i < count; ++i) {
        const std::uint64_t value = high[i] << low_bits_ | low[i];
        values[places[i]] = static_cast<std::int64_t>(value);
        places[out_of_range] = places[i];
        out_of_range += value >= size_ ? 1 : 0;
      }
      count = out_of_range;
    }
  }

  std::uint64_t size_;
  int low_bits_;
  int high_bits_;
  std::array<std::uint64_t, 6> keys_;
};

}  // namespace headrace
