#pragma once

// The files of a WebDataset shard, and how they group into samples. As in the webdataset package,
// neighbouring files with the same key are one sample. The key is the path up to the first dot of
// the file's name, and the rest is the suffix.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/importers/archive_reader.h"
#include "formats/importers/tree.h"

namespace headrace {

struct PlainArchive;
struct ShardFile;

// A file of a shard in place, by the numbers of members. A link may have another member's bytes.
struct ListedFile {
  std::size_t named_by = 0;
  std::size_t member = 0;
};

// Unless it is read `with_contents`, it has no bytes.
ShardFile read_listed_file(const PlainArchive& shard, ListedFile file, bool with_contents);

struct ShardFile {
  std::string name;
  Bytes bytes;
  bool is_link = false;
  ListedFile listed;  // Only in place.

  // These two are set once the file is in a sample.
  std::string suffix;  // In lower case, without its first dot and without ".gz".
  std::string field;

  [[nodiscard]] bool is_gzipped() const;
};

struct ShardSample {
  std::string key;
  std::vector<ShardFile> files;
};

class ShardReader {
 public:
  // Reads from front to back.
  explicit ShardReader(const std::filesystem::path& path);

  // Reads a local archive in the order of its names.
  ShardReader(const std::filesystem::path& path, const std::filesystem::path& spool_folder);

  // Reads a shard in place, in either order. `archive` is null if the file is no archive.
  ShardReader(std::shared_ptr<const PlainArchive> archive, bool sorts_by_name);

  [[nodiscard]] bool is_archive() const { return stream_ || tree_ || archive_; }

  // Known once next() has been called, and only in the stored order.
  [[nodiscard]] bool is_zip() const;

  // It passes over what the webdataset package does, and over the litter of file managers.
  std::optional<ShardFile> next(bool with_contents = true);

 private:
  std::optional<ShardFile> next_in_place(bool with_contents);
  void hold_next_files();

  std::unique_ptr<ArchiveReader> stream_;
  std::shared_ptr<ArchiveTree> tree_;
  std::vector<std::string> sorted_names_;
  std::size_t position_ = 0;

  std::shared_ptr<const PlainArchive> archive_;
  std::vector<ListedFile> listed_;
  std::vector<std::shared_ptr<const void>> held_;
  std::size_t held_end_ = 0;
};

// Where the key ends. The last dot serves shards whose keys have dots of their own.
enum class KeyEnd : std::uint8_t { kFirstDot, kLastDot };

std::string_view key_of(std::string_view name, KeyEnd end);

// Groups files into samples, and names their fields.
class SampleGrouper {
 public:
  using Visitor = std::function<void(ShardSample&)>;

  SampleGrouper(KeyEnd end, Visitor visit) : end_(end), visit_(std::move(visit)) {}

  // Throws FormatError if a sample has more files than a dataset can have fields.
  void add(ShardFile file);

  // Hands over the last sample.
  void finish();

 private:
  KeyEnd end_;
  Visitor visit_;
  ShardSample sample_;
};

std::vector<ShardSample> group_samples(std::vector<ShardFile> files, KeyEnd end);

}  // namespace headrace
