#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "base/pixels.h"
#include "formats/codecs/image.h"
#include "formats/file/layout.h"
#include "formats/file/metadata.h"
#include "formats/file/part.h"
#include "headrace/dataset.h"

namespace headrace {

struct RemoteStore;

// Finds values in the files of a dataset, and checks each offset before it uses it. Threads may
// share one. Once it is open, its errors name neither file nor sample: callers add place_of().
class Reader {
 public:
  // Each part takes one of the 65,530 mappings that Linux allows a process by default.
  static constexpr std::size_t kMaxParts = 50'000;

  // Each path or URL is a file, a folder of them or a pattern. By default each is one source; else
  // `source_sizes` says how many in a row are.
  explicit Reader(const std::vector<std::filesystem::path>& paths,
                  std::span<const std::size_t> source_sizes = {});

  static const Reader& of(const Dataset& dataset) { return *dataset.reader_; }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::span<const std::unique_ptr<const Part>> parts() const { return parts_; }
  [[nodiscard]] std::uint64_t file_size() const { return file_size_; }  // Of all parts.
  [[nodiscard]] std::int64_t size() const { return size_; }
  [[nodiscard]] std::uint64_t content_hash() const { return content_hash_; }
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  [[nodiscard]] const GroupLayout& layout() const { return layout_; }

  // Each source's first part.
  [[nodiscard]] std::span<const std::size_t> source_parts() const { return source_parts_; }
  [[nodiscard]] std::int64_t first_sample_of(std::size_t part) const { return starts_[part]; }

  // Null if all parts are local.
  [[nodiscard]] const RemoteStore* remote() const { return remote_.get(); }

  // Requires 0 <= index < size(). A remote row must be fetched before its values are read.
  [[nodiscard]] Row find(std::int64_t index) const {
    const std::size_t part = part_of(index);
    return parts_[part]->find(index - starts_[part], layout_);
  }

  // Makes these columns of the row readable while the result is held. It may wait for the network.
  [[nodiscard]] std::shared_ptr<void> fetch(Row& row, std::span<const std::size_t> columns) const;

  // Calls `visit` with each i below `count` and the row of `sample(i)`, whose column is readable.
  // For a remote dataset the calls come in any order, from several threads.
  void each_row(std::int64_t count, const std::function<std::int64_t(std::int64_t)>& sample,
                std::size_t column,
                const std::function<void(std::int64_t, const Row&)>& visit) const;

  // Visits where in `file` each column's value lies, and its Cell if it has one.
  template <typename Visit>
  void each_extent(const Row& row, std::span<const std::size_t> columns, const File& file,
                   const Visit& visit) const {
    for (const std::size_t column : columns) {
      const std::uint64_t entry = row.group_offset + entry_offset(row, column);
      if (layout_.is_dense(column)) {
        visit(column, entry, layout_.stride(column), std::optional<Cell>());
        continue;
      }
      std::array<std::uint8_t, sizeof(Cell)> bytes{};
      file.read(entry, bytes);
      const auto cell = load<Cell>(bytes.data());
      // value() refuses a cell that points outside its group.
      const bool sound = fits(cell.offset, cell.stored_size, row.group_size);
      visit(column, row.group_offset + (sound ? cell.offset : 0),
            std::uint64_t{sound ? cell.stored_size : 0}, std::optional(cell));
    }
  }

  // Makes the row a group of its own, in memory. With `forget` it leaves nothing in the page cache.
  [[nodiscard]] std::shared_ptr<void> copy(Row& row, std::span<const std::size_t> columns,
                                           const File& file, bool forget) const;

  // Each group's first sample.
  [[nodiscard]] std::vector<std::int64_t> group_starts() const;

  // Throws FileError if a file of these samples has been cut short, replaced or has failed to read
  // since it was opened. What was read from it is then not to be trusted, so call this after
  // reading.
  void check_unchanged(std::span<const std::int64_t> samples) const;

  // Where the row's entry in a column lies, from the start of its group.
  [[nodiscard]] std::uint64_t entry_offset(const Row& row, std::size_t column) const {
    return layout_.column_offset(column, row.rows) + row.row * layout_.stride(column);
  }

  // The row's entry in a column: its value if the column is dense, else its Cell.
  [[nodiscard]] const std::uint8_t* entry(const Row& row, std::size_t column) const {
    return row.group + entry_offset(row, column);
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

  // Such as "train.hr: sample 7 (cat/1.jpg)". It leaves out a name that it cannot read, or would
  // have to download.
  [[nodiscard]] std::string place_of(std::int64_t index) const;

 private:
  Metadata open_parts(const std::vector<std::filesystem::path>& paths,
                      std::span<const std::size_t> source_sizes);
  [[nodiscard]] std::shared_ptr<void> fetch_cached(Row& row,
                                                   std::span<const std::size_t> columns) const;
  void add(std::unique_ptr<const Part> part, const Metadata& metadata, Metadata& whole);

  // A search with no branch to mispredict.
  [[nodiscard]] std::size_t part_of(std::int64_t index) const {
    std::size_t low = 0;
    for (std::size_t span = starts_.size(); span > 1; span -= span / 2)
      low += starts_[low + span / 2] <= index ? span / 2 : 0;
    return low;
  }

  std::filesystem::path path_;
  std::vector<std::unique_ptr<const Part>> parts_;
  std::vector<std::int64_t> starts_;  // Each part's first sample.
  std::vector<std::size_t> source_parts_;
  std::shared_ptr<RemoteStore> remote_;
  std::int64_t size_ = 0;
  std::uint64_t file_size_ = 0;
  std::uint64_t content_hash_ = 0;
  Metadata metadata_;
  GroupLayout layout_;
  alignas(64) mutable std::atomic<std::size_t> turn_ = 0;
};

}  // namespace headrace
