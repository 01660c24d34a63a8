#pragma once

// Arrow's arrays, read through the C Data Interface. Each offset and index is checked as it is
// used, since a file may be damaged, and a mapped one may change at any time.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/pixels.h"
#include "formats/arrow/c_data.h"
#include "headrace/array.h"

namespace headrace {

// What a column holds, however it is laid out. A dictionary's type is that of its values, and a map
// is a list of structs.
struct CellType {
  enum class Kind : std::uint8_t { kNull, kNumber, kText, kBytes, kList, kStruct, kUnsupported };

  explicit CellType(const ArrowSchema& schema);

  // Such as "list<struct<bbox: list<float32>>>". It is the same for types that read alike.
  [[nodiscard]] std::string text() const;

  std::string name;
  std::string format;  // The C Data Interface's.
  Kind kind = Kind::kUnsupported;
  DType dtype = DType::kInt64;  // For kNumber.
  std::vector<CellType> children;
};

// The value of one key of a schema's metadata. Empty if there is none.
[[nodiscard]] std::string metadata_value(const ArrowSchema& schema, std::string_view key);

// A view of an array's buffers, which must outlive it.
class CellArray {
 public:
  CellArray(const ArrowSchema& schema, const ArrowArray& array);

  [[nodiscard]] std::int64_t size() const { return size_; }

  // Of all its buffers, and those of its children.
  [[nodiscard]] std::size_t size_bytes() const;

  // Copies those buffers to `to`, and becomes a view of the copy. Returns the end of the copy.
  std::uint8_t* move_to(std::uint8_t* to);

 private:
  friend class ArrowCell;

  enum class Layout : std::uint8_t { kFixed, kOffsets32, kOffsets64, kViews, kDictionary };

  void read_layout(const ArrowSchema& schema);
  void find_buffers(const ArrowArray& array);
  [[nodiscard]] const std::uint8_t* buffer(std::size_t number) const {
    return buffers_[number].data();
  }
  [[nodiscard]] bool may_have_nulls() const { return !buffers_[0].empty(); }
  [[nodiscard]] std::int64_t offset_at(std::int64_t position) const;

  std::string name_;
  std::int64_t size_;
  std::int64_t first_;  // The position of its first value in the buffers.
  CellType::Kind kind_;
  DType dtype_;  // Of the numbers, or of a dictionary's indices.
  Layout layout_ = Layout::kFixed;
  std::int64_t width_ = 0;       // Of bytes or lists that have a fixed size.
  std::int64_t max_offset_ = 0;  // For the two layouts with offsets.

  // As the C Data Interface numbers them. The first has a bit for each value that is not null.
  std::vector<ByteSpan> buffers_;

  // A struct's members, a list's elements or a dictionary's values.
  std::vector<CellArray> children_;
};

// One value of an array. All that can throw, throws BadSample for a damaged array.
class ArrowCell {
 public:
  ArrowCell(const CellArray& array, std::int64_t index);

  [[nodiscard]] bool is_null() const { return is_null_; }
  [[nodiscard]] CellType::Kind kind() const { return array_->kind_; }
  [[nodiscard]] std::string_view name() const { return array_->name_; }

  // The methods below require a cell that is not null, and is of their kind.

  // For a number.
  [[nodiscard]] DType dtype() const { return array_->dtype_; }
  void append_number(Bytes& numbers) const;
  [[nodiscard]] std::int64_t as_integer() const;
  [[nodiscard]] double as_double() const;

  // For text and bytes.
  [[nodiscard]] ByteSpan bytes() const;

  // For a list's elements, and a struct's members.
  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] ArrowCell operator[](std::int64_t index) const;
  [[nodiscard]] ArrowCell member(std::string_view name) const;

  // For a list: appends all its elements at once, if they are numbers that lie densely.
  [[nodiscard]] bool try_append_numbers(Bytes& numbers) const;

 private:
  struct Range {
    std::int64_t begin = 0;
    std::int64_t size = 0;
  };
  [[nodiscard]] Range range() const;
  [[nodiscard]] ByteSpan viewed_bytes() const;
  void convert_number(DType to_type, void* to) const;

  const CellArray* array_;
  std::int64_t position_;  // In the array's buffers.
  bool is_null_ = false;
};

}  // namespace headrace
