#include "formats/codecs/jpeg/block_checker.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace headrace::jpeg {
namespace {

// libjpeg-turbo's C code wraps samples beyond 512 where its SIMD code clips them. Within this
// limit, no intermediate value overflows 16 bits either. Real images stay near 128.
constexpr int kSampleLimit = 500;

// No AC coefficient moves a sample by more than a quarter of itself, nor DC by more than an eighth.
constexpr int kBoundLimit = 4 * kSampleLimit;

// A coefficient or quantizer of this size breaks the limit on its own.
constexpr int kWild = 4096;

using Square = std::array<std::array<float, 8>, 8>;

const Square& cosines() {
  static const Square kCosines = [] {
    Square basis{};
    for (int u = 0; u < 8; ++u) {
      for (int x = 0; x < 8; ++x) {
        basis[u][x] = static_cast<float>(std::cos((2 * x + 1) * u * std::numbers::pi / 16) *
                                         (u == 0 ? std::sqrt(0.125) : 0.5));
      }
    }
    return basis;
  }();
  return kCosines;
}

// The inverse DCT of each column, as a row.
Square transform(const Square& in) {
  const Square& basis = cosines();
  Square out;
  for (int column = 0; column < 8; ++column) {
    std::array<float, 8> sum{};
    for (int u = 0; u < 8; ++u) {
#pragma GCC unroll 1  // So that this is the loop that becomes vectors.
      for (int x = 0; x < 8; ++x) sum[x] += in[u][column] * basis[u][x];
    }
    out[column] = sum;
  }
  return out;
}

struct Coefficient {
  std::size_t next_k;  // Above 64 if the symbol is invalid.
  int value;
};

[[gnu::always_inline]] inline Coefficient read_symbol(const HuffmanTable& table, BitReader& reader,
                                                      std::size_t k) {
  const auto take = [&](const Symbol& symbol) {
    const Coefficient coefficient{(k | symbol.skip) + symbol.advance, symbol.value(reader.bits)};
    reader.bits <<= symbol.length;
    return coefficient;
  };
  reader.refill();
  const Symbol& symbol = table.look_up(reader.bits);
  return symbol.advance != Symbol::kEscape ? take(symbol) : take(table.search(reader.bits));
}

}  // namespace

void BlockChecker::start(const Component& component, const HuffmanTable* tables) {
  dc_ = tables;
  ac_ = tables + 1;
  for (int k = 0; k < 64; ++k) {
    quantizers_[k] = static_cast<std::int16_t>(std::min(component.quantizer(k), kWild));
    if (k > 0) largest_quantizers_[k] = std::max(largest_quantizers_[k - 1], quantizers_[k]);
  }
  if (std::ranges::equal(component.ac_codes, stride_codes_)) return;
  for (std::size_t i = 0; i < strides_.size(); ++i) strides_[i] = stride_for(i);
  stride_codes_.assign(component.ac_codes.begin(), component.ac_codes.end());
}

// A symbol is certain if it is the same whether zeros or ones follow the prefix.
BlockChecker::Stride BlockChecker::stride_for(std::uint64_t prefix) const {
  std::uint64_t zeros = prefix << (64 - kStrideBits), ones = zeros | ~0ULL >> kStrideBits;
  Stride stride{.advance = 0};
  while (stride.length < kStrideBits && stride.advance < Stride::kEndsBlock) {
    const Symbol& symbol = ac_->look_up(zeros);
    const int magnitude = std::max(std::abs(symbol.value(zeros)), std::abs(symbol.value(ones)));
    if (std::bit_cast<std::uint64_t>(symbol) != std::bit_cast<std::uint64_t>(ac_->look_up(ones)) ||
        stride.advance + symbol.advance >= Stride::kEndsBlock ||
        stride.length + symbol.length > HuffmanTable::kLongestSymbol) {
      break;
    }
    stride.length += symbol.length;
    stride.advance += symbol.advance + (symbol.skip == 0 ? 0 : Stride::kEndsBlock);
    stride.magnitude += magnitude;
    zeros <<= symbol.length;
    ones <<= symbol.length;
  }
  return stride.length == 0 ? Stride{} : stride;
}

bool BlockChecker::next(BitReader& shared) {
  BitReader reader = shared;
  const Coefficient dc = read_symbol(*dc_, reader, 0);
  predictor += dc.value;
  if (dc.next_k != 1 || std::abs(predictor) >= kWild) return false;
  const BitReader first_ac = reader;

  std::int64_t bound = dc_bound();
  std::size_t k = 1;
  const Stride* stride = nullptr;
  const auto take = [&](std::size_t advance) {
    k += advance;
    bound += std::int64_t{stride->magnitude} * largest_quantizers_[k - 1];
    reader.bits <<= stride->length;
  };
  const auto step = [&] {
    stride = &strides_[reader.bits >> (64 - kStrideBits)];
    if (k + stride->advance >= 64) return false;
    take(stride->advance);
    return true;
  };
  static_assert(HuffmanTable::kSymbolsPerRefill == 3);
  while (k < 64) {
    do {
      reader.refill();
    } while (step() && step() && step());  // NOLINT(misc-redundant-expression): each advances.
    // The stride ends the block, or has read on into the next, or is unknown.
    if (const std::size_t advance = stride->advance & ~Stride::kEndsBlock; k + advance <= 64) {
      take(advance);
      k = 64;
    } else {
      const auto [next_k, value] = read_symbol(*ac_, reader, k);
      k = next_k;
      if (k > 64) return false;
      bound += std::int64_t{std::abs(value)} * quantizers_[k - 1];
    }
  }
  shared = reader;
  return bound < kBoundLimit || is_tame(first_ac);
}

// For the few blocks with a high bound: first a closer bound, and then the samples themselves.
[[gnu::noinline]] bool BlockChecker::is_tame(BitReader reader) const {
  Block block{static_cast<std::int16_t>(predictor)};
  std::int64_t bound = dc_bound();
  for (std::size_t k = 1; k < 64;) {
    const auto [next_k, value] = read_symbol(*ac_, reader, k);
    k = next_k;
    block[k - 1] = static_cast<std::int16_t>(value);
    bound += std::int64_t{std::abs(value)} * quantizers_[k - 1];
  }
  if (bound < kBoundLimit) return true;
  Square values{};
  for (int k = 0; k < 64; ++k) {
    values[kZigzag[k] / 8][kZigzag[k] % 8] = static_cast<float>(block[k] * quantizers_[k]);
  }
  return std::ranges::all_of(transform(transform(values)), [](const auto& row) {
    return std::ranges::all_of(row, [](float sample) { return std::abs(sample) <= kSampleLimit; });
  });
}

}  // namespace headrace::jpeg
