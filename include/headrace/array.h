#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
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

  // The elements. T must be the C++ type of dtype().
  template <typename T>
  [[nodiscard]] std::span<T> as() const {
    return {static_cast<T*>(data()), size_bytes_ / sizeof(T)};
  }

 private:
  DType dtype_ = DType::kUInt8;
  Shape shape_ = {0};
  std::size_t size_bytes_ = 0;
  std::shared_ptr<void> memory_;
};

}  // namespace headrace
