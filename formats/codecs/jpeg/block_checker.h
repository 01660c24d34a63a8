#pragma once

#include <array>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include "formats/codecs/jpeg/huffman.h"

namespace headrace::jpeg {

// Walks over one component's blocks without storing them. It keeps its tables from image to image.
class BlockChecker {
 public:
  // `tables` are the component's DC table and, after it, its AC table.
  void start(const Component& component, const HuffmanTable* tables);

  // Returns whether the block is valid, and so tame that all forms of libjpeg-turbo's IDCT agree.
  bool next(BitReader& shared);

  int predictor = 0;

 private:
  // One stream cannot be decoded in step with others, so this takes several AC symbols a look-up.
  struct Stride {
    static constexpr std::uint8_t kEndsBlock = 64, kUnknown = 128;

    std::uint8_t length = 0;
    std::uint8_t advance = kUnknown;  // Coefficients, with kEndsBlock added for such a symbol.
    std::uint16_t magnitude = 0;      // At least the sum of their absolute values.
  };
  static constexpr int kStrideBits = 10;

  using Block = std::array<std::int16_t, 64>;  // In the order of the stream.

  [[nodiscard]] Stride stride_for(std::uint64_t prefix) const;
  [[nodiscard]] int dc_bound() const { return std::abs(predictor) * quantizers_[0] / 2; }
  [[nodiscard]] bool is_tame(BitReader reader) const;

  const HuffmanTable* dc_ = nullptr;
  const HuffmanTable* ac_ = nullptr;
  Block quantizers_{};
  Block largest_quantizers_{};  // Of the AC coefficients up to each.
  std::array<Stride, 1 << kStrideBits> strides_;
  std::vector<std::uint8_t> stride_codes_;
};

}  // namespace headrace::jpeg
