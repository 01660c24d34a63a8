#include "headrace/array.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstring>
#include <utility>

#include "base/names.h"
#include "headrace/error.h"

namespace headrace {
namespace {

constexpr std::string_view kNames[] = {"bool",     "uint8",   "int8",   "uint16", "int16",
                                       "uint32",   "int32",   "uint64", "int64",  "float16",
                                       "bfloat16", "float32", "float64"};
constexpr std::size_t kSizes[] = {1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8};

std::size_t checked_size(DType dtype, const Shape& shape) {
  auto bytes = static_cast<std::int64_t>(size_of(dtype));
  for (const std::int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes)) {
      throw ArgumentError(fmt::format("no array can have the shape [{}]", fmt::join(shape, ", ")));
    }
  }
  return bytes;
}

}  // namespace

std::size_t size_of(DType dtype) { return kSizes[static_cast<int>(dtype)]; }
std::string_view name_of(DType dtype) { return kNames[static_cast<int>(dtype)]; }
DType dtype_named(std::string_view name) { return enum_named<DType>("dtype", name, kNames); }

Array::Array(DType dtype, Shape shape) : Array(dtype, std::move(shape), nullptr) {
  memory_ = std::shared_ptr<std::uint8_t[]>(new std::uint8_t[size_bytes_]());
}

Array::Array(DType dtype, Shape shape, std::shared_ptr<void> memory)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_bytes_(checked_size(dtype_, shape_)),
      memory_(std::move(memory)) {}

void Array::check_readable_as(DType other) const {
  const bool is_half = dtype_ == DType::kFloat16 || dtype_ == DType::kBFloat16;
  if (size_bytes_ == 0 || (is_half && other == DType::kUInt16)) return;
  throw ArgumentError(
      fmt::format("as<T>() asks for {}, but the array holds {}", name_of(other), name_of(dtype_)));
}

Array Array::copy_of(DType dtype, Shape shape, const void* data) {
  Array array(dtype, std::move(shape));
  if (array.size_bytes() > 0) std::memcpy(array.data(), data, array.size_bytes());
  return array;
}

}  // namespace headrace
