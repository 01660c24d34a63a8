#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/pixels.h"
#include "formats/codecs/image.h"
#include "formats/file/layout.h"
#include "formats/file/metadata.h"
#include "formats/file/open_parts.h"
#include "formats/file/part.h"
#include "formats/source/source.h"
#include "headrace/dataset.h"

namespace headrace {

// Finds values in the .hr files of a dataset, and checks each offset before it uses it. Threads may
// share one. Once it is open, its errors name neither file nor sample: callers add place_of().
class Reader {
 public:
  // Each path or URL is a file, a folder of them or a pattern. Each list of paths is one input.
  explicit Reader(const Dataset::Sources& inputs);

  [[nodiscard]] const std::filesystem::path& path() const { return files_.path; }
  [[nodiscard]] std::span<const std::unique_ptr<const Part>> parts() const { return files_.parts; }
  [[nodiscard]] std::span<const std::size_t> parts_per_input() const {
    return files_.parts_per_input;
  }
  [[nodiscard]] const Metadata& metadata() const { return files_.metadata; }
  [[nodiscard]] const GroupLayout& layout() const { return layout_; }
  [[nodiscard]] std::int64_t size() const { return size_; }
  [[nodiscard]] std::uint64_t content_hash() const { return content_hash_; }

  // Of all parts, and of the local ones.
  [[nodiscard]] std::uint64_t file_size() const { return file_size_; }
  [[nodiscard]] std::uint64_t local_bytes() const { return local_bytes_; }

  // Null if all parts are local.
  [[nodiscard]] const RemoteStore* remote() const { return files_.remote.get(); }

  // Finding samples. `index` counts over all parts, and must be below size().

  [[nodiscard]] std::int64_t first_sample_of(std::size_t part) const { return starts_[part]; }
  [[nodiscard]] const Part& part_of(std::int64_t index) const {
    return *files_.parts[part_number(index)];
  }

  // The row is resident if its part is local.
  [[nodiscard]] FileRow find(std::int64_t index) const {
    const std::size_t part = part_number(index);
    return files_.parts[part]->find(index - starts_[part], layout_);
  }

  // Reading rows that are not resident.

  // Fills `to` with the bytes at `offset` from the start of a row's group.
  using ReadBytes = std::function<void(std::uint64_t offset, std::span<std::uint8_t> to)>;

  // For a group that starts at `group_offset` of `file`, which must outlive the result.
  [[nodiscard]] static ReadBytes reading(const File& file, std::uint64_t group_offset);

  // Where a value lies in its group.
  struct Extent {
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
  };
  [[nodiscard]] Extent extent_of(const Row& row, std::size_t column, const ReadBytes& read) const;

  // Makes these columns of the row a group of their own, in memory.
  [[nodiscard]] HeldRow copy(const Row& row, FieldList columns, const ReadBytes& read) const;

  // The same for a remote row. Returns nothing unless its group is in the disk cache.
  [[nodiscard]] std::optional<HeldRow> copy_from_cache(const FileRow& row, FieldList columns) const;

  // Checking dense values. All three do nothing for a column of cells, for a file that has no
  // checksums of pieces, and for a piece that has passed before. They throw FormatError.

  // Checks the piece that holds the value of a resident row.
  void check_dense_value(const FileRow& row, std::size_t column) const {
    if (needs_check(row, column)) check_piece(row, column, nullptr);
  }

  // The same for a row that is not resident.
  void check_dense_value(const FileRow& row, std::size_t column, const ReadBytes& read) const {
    if (needs_check(row, column)) check_piece(row, column, &read);
  }

  // Checks each piece of the column in a resident group.
  void check_dense_column(const FileRow& first_row, std::size_t column) const;

  // The values of resident rows.

  // The row's entry in a column: its value if the column is dense, else its Cell.
  [[nodiscard]] const std::uint8_t* entry(const Row& row, std::size_t column) const {
    return row.group + entry_offset(row, column);
  }

  // A value from the heap has been checked, and decompressed into `scratch` if need be.
  [[nodiscard]] ByteSpan value(const Row& row, std::size_t column, Scratch& scratch) const;
  [[nodiscard]] StoredImage image(const Row& row, std::size_t column, Scratch& scratch) const;
  [[nodiscard]] StoredArray array(const Row& row, std::size_t column, Scratch& scratch) const;
  [[nodiscard]] std::string name(const Row& row) const;

  // Faults.

  // Throws FileError if a file of these samples has been cut short, replaced or has failed to read
  // since it was opened. What was read from it is then not to be trusted, so call this after
  // reading.
  void check_unchanged(std::span<const std::int64_t> samples) const;

  // Such as "train.hr: sample 7 (cat/1.jpg)". It leaves out a name that it cannot read, or would
  // have to download.
  [[nodiscard]] std::string place_of(std::int64_t index) const;

 private:
  // A binary search with no branch to mispredict.
  [[nodiscard]] std::size_t part_number(std::int64_t index) const {
    std::size_t low = 0;
    for (std::size_t span = starts_.size(); span > 1; span -= span / 2)
      low += starts_[low + span / 2] <= index ? span / 2 : 0;
    return low;
  }

  // From the start of the row's group.
  [[nodiscard]] std::uint64_t entry_offset(const Row& row, std::size_t column) const {
    return layout_.column_offset(column, row.rows) + row.row * layout_.stride(column);
  }

  [[nodiscard]] std::uint64_t piece_slot(const FileRow& row, std::size_t column) const {
    const std::uint64_t first_sample = row.index - row.row;
    return layout_.first_slot({row.group_number, first_sample, row.rows}, column) +
           (row.row >> layout_.piece_shift(column));
  }

  [[nodiscard]] bool needs_check(const FileRow& row, std::size_t column) const {
    return row.pieces != nullptr && layout_.is_dense(column) &&
           !row.pieces->has_passed(piece_slot(row, column));
  }

  void check_piece(const FileRow& row, std::size_t column, const ReadBytes* read) const;
  [[nodiscard]] Cell read_cell(const Row& row, std::size_t column, const ReadBytes& read) const;
  [[nodiscard]] std::string name_if_at_hand(std::int64_t index) const;

  OpenParts files_;
  GroupLayout layout_;
  std::vector<std::int64_t> starts_;  // Each part's first sample.
  std::int64_t size_ = 0;
  std::uint64_t file_size_ = 0;
  std::uint64_t local_bytes_ = 0;
  std::uint64_t content_hash_ = 0;
  alignas(64) mutable std::atomic<std::size_t> next_part_to_check_ = 0;
};

}  // namespace headrace
