#pragma once

// The three sources over .hr files. They differ only in how bytes come into memory.

#include <filesystem>
#include <memory>
#include <utility>
#include <vector>

#include "formats/file/reader.h"
#include "formats/source/source.h"
#include "headrace/dataset.h"

namespace headrace {

// What the three share: the description of the files, and the values of rows that are in memory.
class FileSource : public Source {
 public:
  explicit FileSource(std::shared_ptr<const Reader> reader) : reader_(std::move(reader)) {}

  [[nodiscard]] const Reader& reader() const { return *reader_; }

  [[nodiscard]] const std::filesystem::path& path() const final;
  [[nodiscard]] std::int64_t size() const final;
  [[nodiscard]] const Schema& schema() const final;
  [[nodiscard]] const FieldStats& stats(std::size_t field) const final;
  [[nodiscard]] std::uint64_t content_hash() const final;
  [[nodiscard]] std::vector<Input> inputs() const final;

  [[nodiscard]] HeldRow copy_sample(const HeldRow& sample, FieldList fields) const final;

  [[nodiscard]] StoredImage image(const Row& row, std::size_t field, Scratch& scratch) const final;
  [[nodiscard]] StoredArray array(const Row& row, std::size_t field, Scratch& scratch) const final;
  std::size_t dense_values(std::span<const Row> rows, std::size_t field,
                           std::span<const std::uint8_t*> addresses) const final;
  [[nodiscard]] std::uint64_t value_size(const Row& row, std::size_t field) const final;
  [[nodiscard]] ImageSize image_size(const Row& row, std::size_t field) const override;
  [[nodiscard]] std::string name(const Row& row) const final;

  [[nodiscard]] std::string place_of(std::int64_t sample) const final;
  void before_reading() const final;
  void check_unchanged(std::span<const std::int64_t> samples) const final;

 protected:
  [[nodiscard]] const std::shared_ptr<const Reader>& shared_reader() const { return reader_; }

  // The group of `sample`, whose row is `row`.
  [[nodiscard]] static SampleGroup group_around(std::int64_t sample, const FileRow& row,
                                                std::uint64_t bytes, Residence residence);

  // Asks for the pages of `file` that hold these fields of the row.
  void prefetch_values(const FileRow& row, FieldList fields, const File& file) const;

 private:
  std::shared_ptr<const Reader> reader_;
};

// Reads local files through their mappings, and so through the page cache.
[[nodiscard]] std::shared_ptr<const Source> make_mapped_source(
    std::shared_ptr<const Reader> reader);

// Reads local files into buffers, and leaves their samples out of the page cache.
[[nodiscard]] std::shared_ptr<const Source> make_buffered_source(
    std::shared_ptr<const Reader> reader);

// Reads remote files through the disk cache. `local` serves the dataset's other files.
[[nodiscard]] std::shared_ptr<const Source> make_bucket_source(std::shared_ptr<const Reader> reader,
                                                               std::shared_ptr<const Source> local);

// Each path or URL is a file, a folder of them or a pattern. Each list of paths is one input.
[[nodiscard]] std::shared_ptr<const Source> open_file_source(const Dataset::Sources& inputs);

// For tools that look into the files themselves. Throws ArgumentError for any other dataset.
[[nodiscard]] const Reader& reader_of(const Dataset& dataset);

}  // namespace headrace
