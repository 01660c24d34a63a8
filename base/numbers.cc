#include "base/numbers.h"

#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "headrace/error.h"

namespace headrace {
namespace {

struct Float16 {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};
struct Bool {
  std::uint8_t bits;
};

// Calls `visitor` with a value of the C++ type that stands for `dtype`.
template <typename Visitor>
void visit_type(DType dtype, const Visitor& visitor) {
  switch (dtype) {
    case DType::kBool:
      return visitor(Bool{});
    case DType::kUInt8:
      return visitor(std::uint8_t{});
    case DType::kInt8:
      return visitor(std::int8_t{});
    case DType::kUInt16:
      return visitor(std::uint16_t{});
    case DType::kInt16:
      return visitor(std::int16_t{});
    case DType::kUInt32:
      return visitor(std::uint32_t{});
    case DType::kInt32:
      return visitor(std::int32_t{});
    case DType::kUInt64:
      return visitor(std::uint64_t{});
    case DType::kInt64:
      return visitor(std::int64_t{});
    case DType::kFloat16:
      return visitor(Float16{});
    case DType::kBFloat16:
      return visitor(BFloat16{});
    case DType::kFloat32:
      return visitor(float{});
    case DType::kFloat64:
      return visitor(double{});
  }
}

// Each stored type as a number that C++ can compute with.
template <typename T>
T number_of(T value) {
  return value;
}
int number_of(Bool value) { return value.bits != 0 ? 1 : 0; }
float number_of(BFloat16 value) { return std::bit_cast<float>(std::uint32_t{value.bits} << 16); }
float number_of(Float16 value) {
  // In a float's places, the exponent lacks the difference of the two biases, which is 112.
  const std::uint32_t shifted = (value.bits & 0x7fffU) << 13;
  float magnitude = std::bit_cast<float>(shifted) * 0x1p112F;
  const bool is_finite = (value.bits & 0x7c00) != 0x7c00;
  if (!is_finite) magnitude = std::bit_cast<float>(shifted | 0x7f800000);
  const bool is_negative = (value.bits & 0x8000) != 0;
  return is_negative ? -magnitude : magnitude;
}

// Drops the low bits, and rounds to the nearest, ties to even.
std::uint32_t shift_rounding(std::uint32_t bits, int shift) {
  const std::uint32_t just_under_half = (1U << (shift - 1)) - 1;
  const std::uint32_t is_odd = (bits >> shift) & 1;
  return (bits + just_under_half + is_odd) >> shift;
}

[[noreturn]] void throw_does_not_fit(double value, DType dtype) {
  throw ArgumentError(
      fmt::format("{} does not fit in {}; use a wider type", value, name_of(dtype)));
}

template <typename To, typename From>
To cast(From value, DType dtype) {
  if constexpr (std::is_same_v<To, Bool>) {
    return {value != 0};
  } else if constexpr (std::is_same_v<To, Float16>) {
    return {to_float16(static_cast<float>(value))};
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return {to_bfloat16(static_cast<float>(value))};
  } else {
    if constexpr (std::is_integral_v<To> && std::is_integral_v<From>) {
      if (!std::in_range<To>(value)) throw_does_not_fit(static_cast<double>(value), dtype);
    } else if constexpr (std::is_integral_v<To>) {
      using Limits = std::numeric_limits<To>;
      const double whole = std::trunc(value);
      const bool fits = whole >= Limits::min() && whole < std::ldexp(1.0, Limits::digits);
      if (!fits) throw_does_not_fit(value, dtype);
    }
    return static_cast<To>(value);
  }
}

}  // namespace

std::uint16_t to_float16(float value) {
  const auto sign = (std::bit_cast<std::uint32_t>(value) >> 16) & 0x8000;
  const float magnitude = std::abs(value);
  if (std::isnan(value)) return sign | 0x7e00;
  const bool rounds_to_infinity = magnitude >= 65520.0F;
  if (rounds_to_infinity) return sign | 0x7c00;
  const bool is_subnormal = magnitude < 0x1p-14F;
  if (is_subnormal) return sign | std::lrint(magnitude * 0x1p24F);
  const auto rebiased = std::bit_cast<std::uint32_t>(magnitude) - (112U << 23);
  return sign | shift_rounding(rebiased, 13);
}

std::uint16_t to_bfloat16(float value) {
  if (std::isnan(value)) return 0x7fc0;
  return shift_rounding(std::bit_cast<std::uint32_t>(value), 16);
}

void convert_numbers(DType from_type, const void* from, DType to_type, void* to,
                     std::size_t count) {
  if (count == 0) return;
  if (from_type == to_type) {
    std::memcpy(to, from, count * size_of(to_type));
    return;
  }
  visit_type(from_type, [&](auto in) {
    visit_type(to_type, [&](auto out) {
      for (std::size_t i = 0; i < count; ++i) {
        std::memcpy(&in, static_cast<const char*>(from) + i * sizeof in, sizeof in);
        out = cast<decltype(out)>(number_of(in), to_type);
        std::memcpy(static_cast<char*>(to) + i * sizeof out, &out, sizeof out);
      }
    });
  });
}

Array converted(const Array& array, DType dtype) {
  if (array.dtype() == dtype) return array;
  Array result(dtype, array.shape());
  convert_numbers(array.dtype(), array.data(), dtype, result.data(),
                  result.size_bytes() / size_of(dtype));
  return result;
}

}  // namespace headrace
