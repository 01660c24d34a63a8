#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "base/file.h"
#include "base/mapping.h"
#include "base/pixels.h"
#include "codecs/image.h"
#include "formats/layout.h"
#include "formats/metadata.h"
#include "headrace/dataset.h"

namespace headrace {

// Where one sample lies.
struct Row {
  std::int64_t index = 0;
  const std::uint8_t* group = nullptr;
  std::uint64_t group_size = 0;
  std::uint64_t rows = 0;
  std::uint64_t row = 0;
};

// A view of an array. Like a StoredImage, it lasts as long as the file and the scratch memory.
struct StoredArray {
  Shape shape;
  ByteSpan elements;
};

// Finds values in a mapped dataset file, and checks each offset before it uses it. Immutable.
// Once it is open, its errors name neither file nor sample: callers add place_of().
class Reader {
 public:
  explicit Reader(const std::filesystem::path& path);

  static const Reader& of(const Dataset& dataset) { return *dataset.reader_; }

  [[nodiscard]] const std::filesystem::path& path() const { return file_.path(); }
  [[nodiscard]] const File& file() const { return file_; }
  [[nodiscard]] const std::filesystem::path& absolute_path() const { return absolute_path_; }
  [[nodiscard]] std::uint64_t file_size() const { return trailer_.file_size; }
  [[nodiscard]] std::int64_t size() const { return static_cast<std::int64_t>(trailer_.samples); }
  [[nodiscard]] std::uint64_t content_hash() const { return trailer_.content_hash; }
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  [[nodiscard]] const GroupLayout& layout() const { return layout_; }

  // Requires 0 <= index < size().
  [[nodiscard]] Row find(std::int64_t index) const;

  // Where in the file a byte of a row from find() lies.
  [[nodiscard]] std::uint64_t offset_of(const std::uint8_t* byte) const {
    return byte - mapping_.bytes().data();
  }

  // Each group's first sample.
  [[nodiscard]] std::vector<std::int64_t> group_starts() const;

  // Throws FileError if the file has been cut short, replaced or has failed to read since it was
  // opened. What was read from it is then not to be trusted, so call this after reading.
  void check_unchanged() const;

  // The row's entry in a column: its value if the column is dense, else its Cell.
  [[nodiscard]] const std::uint8_t* entry(const Row& row, std::size_t column) const {
    return row.group + layout_.column_offset(column, row.rows) + row.row * layout_.stride(column);
  }

  // A value from the heap has been checked, and decompressed into `scratch` if need be.
  [[nodiscard]] ByteSpan value(const Row& row, std::size_t column, Scratch& scratch) const;
  [[nodiscard]] StoredImage image(const Row& row, std::size_t column, Scratch& scratch) const;
  [[nodiscard]] StoredArray array(const Row& row, std::size_t column, Scratch& scratch) const;

  // The value of a field with a fixed shape, other than an image.
  [[nodiscard]] ByteSpan elements(const Row& row, std::size_t column, Scratch& scratch) const {
    return layout_.is_dense(column) ? ByteSpan(entry(row, column), layout_.stride(column))
                                    : array(row, column, scratch).elements;
  }

  // Such as "train.hr: sample 7 (cat/1.jpg)". It leaves out a name that it cannot read.
  [[nodiscard]] std::string place_of(std::int64_t index) const;

 private:
  Metadata read_directory();
  [[nodiscard]] GroupEntry group(std::uint64_t number) const {
    return load<GroupEntry>(groups_.data() + number * sizeof(GroupEntry));
  }

  File file_;
  std::filesystem::path absolute_path_ = std::filesystem::absolute(file_.path());
  Mapping mapping_;
  Trailer trailer_;
  ByteSpan groups_;
  Metadata metadata_;
  GroupLayout layout_;
};

}  // namespace headrace
