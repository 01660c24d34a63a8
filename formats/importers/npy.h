#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "formats/importers/byte_stream.h"
#include "headrace/schema.h"

// NumPy's .npy format. Errors are FormatErrors, to which the caller adds the file's name.

namespace headrace {

// What a description such as "<f4" or "|S8" says.
struct NpyType {
  DType dtype = DType::kUInt8;  // For strings, of one character.
  std::int64_t characters = 0;  // Of each string; 0 for numbers.
  bool swapped = false;

  static NpyType parse(std::string_view description);
  void to_native(std::span<std::uint8_t> bytes) const;
};

// An array of strings has one more dimension here, for their characters.
class NpyReader {
 public:
  static constexpr std::string_view kMagic = "\x93NUMPY";

  explicit NpyReader(std::unique_ptr<ByteStream> stream);

  [[nodiscard]] const NpyType& type() const { return type_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] std::uint64_t header_size() const { return start_; }
  [[nodiscard]] Shape row_shape() const { return {shape_.begin() + 1, shape_.end()}; }

  // Either all at once, or row by row along the first dimension.
  Array whole() { return read(shape_); }
  Array next_row() { return read(row_shape()); }
  void skip_rows(std::int64_t count);

  // Any row, on any thread, from the file that the stream reads. Requires is_row_major().
  [[nodiscard]] Array row_in(const File& file, std::int64_t row) const;
  [[nodiscard]] bool is_row_major() const { return is_row_major_; }
  [[nodiscard]] std::uint64_t row_bytes() const { return size_ / shape_[0]; }

 private:
  Array read(const Shape& shape);

  std::unique_ptr<ByteStream> stream_;
  NpyType type_;
  Shape shape_;
  std::uint64_t start_ = 0;  // Of the elements.
  std::uint64_t size_ = 0;
  std::uint64_t left_ = 0;
  bool is_row_major_ = true;
};

// The numbers in one sample's file. Any fault is a BadSample that starts with `name`.
Array npy_array(Bytes file, const std::string& name);

// A field for arrays like these. An extent is fixed where they agree, unless the user has
// `given` the type.
Field array_field(const std::string& name, const std::vector<Array>& examples, Role role,
                  bool given);

}  // namespace headrace
