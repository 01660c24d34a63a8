#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

namespace headrace {

enum class DType : std::uint8_t {
  kBool,
  kUInt8,
  kInt8,
  kUInt16,
  kInt16,
  kUInt32,
  kInt32,
  kUInt64,
  kInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
};

[[nodiscard]] std::size_t size_of(DType dtype);

// NumPy's name for the type, such as "float32".
[[nodiscard]] std::string_view name_of(DType dtype);

// The reverse of name_of. Throws ArgumentError for an unknown name.
[[nodiscard]] DType dtype_named(std::string_view name);

using Shape = std::vector<std::int64_t>;
using Bytes = std::vector<std::uint8_t>;

// A dense, row-major array. Copies share the memory, which lives as long as any of them.
class Array {
 public:
  Array() = default;

  // Allocates zeroed memory. Throws ArgumentError if a dimension is negative or the size overflows.
  Array(DType dtype, Shape shape);

  // Wraps `memory`, which must hold every element.
  Array(DType dtype, Shape shape, std::shared_ptr<void> memory);

  // Copies the elements at `data`.
  [[nodiscard]] static Array copy_of(DType dtype, Shape shape, const void* data);

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] std::size_t size_bytes() const { return size_bytes_; }
  [[nodiscard]] void* data() const { return memory_.get(); }

  // The elements. Throws ArgumentError if T is another kind of number than dtype(). Any array may
  // be read as bytes (uint8_t or char), and 16-bit floats as uint16_t. A T that is no built-in
  // number, such as a library's half-precision type, is not checked.
  template <typename T>
  [[nodiscard]] std::span<T> as() const {
    check_type<std::remove_cv_t<T>>();
    return {static_cast<T*>(data()), size_bytes_ / sizeof(T)};
  }

 private:
  template <typename T>
  static constexpr DType dtype_of() {
    static_assert(sizeof(T) <= 8, "no dtype is this wide");
    if (std::is_same_v<T, bool>) return DType::kBool;
    if (std::is_floating_point_v<T>) {
      if (sizeof(T) == 2) return DType::kFloat16;
      return sizeof(T) == 4 ? DType::kFloat32 : DType::kFloat64;
    }
    constexpr bool kIsSigned = std::is_signed_v<T>;
    if (sizeof(T) == 1) return kIsSigned ? DType::kInt8 : DType::kUInt8;
    if (sizeof(T) == 2) return kIsSigned ? DType::kInt16 : DType::kUInt16;
    if (sizeof(T) == 4) return kIsSigned ? DType::kInt32 : DType::kUInt32;
    return kIsSigned ? DType::kInt64 : DType::kUInt64;
  }

  template <typename T>
  void check_type() const {
    constexpr bool kIsByte = std::is_same_v<T, std::uint8_t> || std::is_same_v<T, char>;
    if constexpr (std::is_arithmetic_v<T> && !kIsByte) {
      if (dtype_ != dtype_of<T>()) check_readable_as(dtype_of<T>());
    }
  }

  void check_readable_as(DType other) const;

  DType dtype_ = DType::kUInt8;
  Shape shape_ = {0};
  std::size_t size_bytes_ = 0;
  std::shared_ptr<void> memory_;
};

}  // namespace headrace
