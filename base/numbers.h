#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "headrace/array.h"

namespace headrace {

// Both round to the nearest, ties to even, as PyTorch does.
std::uint16_t to_float16(float value);
std::uint16_t to_bfloat16(float value);

constexpr bool is_floating(DType dtype) { return dtype >= DType::kFloat16; }

// Converts `count` numbers, which need no alignment. Throws ArgumentError for one that an integer
// type cannot hold, so that no label ever wraps around.
void convert_numbers(DType from_type, const void* from, DType to_type, void* to, std::size_t count);

// The same for an array. It is `array` itself if that has the type.
[[nodiscard]] Array converted(const Array& array, DType dtype);

}  // namespace headrace
