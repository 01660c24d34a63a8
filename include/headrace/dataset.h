#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/schema.h"

namespace headrace {

class Reader;

// What the writer learned about one field.
struct FieldStats {
  // For an image: per channel, on the 0..1 scale. Exact where all images are stored as pixels,
  // else from a seeded sample. Over many files, each counts by its number of samples.
  std::vector<double> mean;
  std::vector<double> std;

  // The least and the greatest extent of each dimension. Empty if there are no samples.
  Shape min_shape;
  Shape max_shape;

  std::uint64_t stored_bytes = 0;
};

// Random access to a dataset: one file, or many read as one. Opening a local file takes the same
// time and memory at any size. Copies share the open files. It leaves no threads running, and may
// be used from many and after a fork.
class Dataset {
 public:
  // A path is a file, a folder of .hr files, or a pattern such as "train-*.hr" or "{000..127}.hr".
  // It may be an s3://, https:// or http:// URL; see docs/object-storage.md.
  // Files follow each other as listed, and else by name, with numbers in numerical order.
  // Throws FileError, or FormatError if a file is empty, cut short, damaged or foreign, or if the
  // files' fields or classes differ.
  template <std::convertible_to<std::filesystem::path> Path>
  Dataset(const Path& path)  // NOLINT(google-explicit-constructor)
      : reader_(open({std::filesystem::path(path)})) {}
  // NOLINTNEXTLINE(google-explicit-constructor)
  Dataset(const std::vector<std::filesystem::path>& paths) : reader_(open(paths)) {}

  // A source is what LoaderOptions::proportions gives one share to. Above, each path is one. Here
  // each list of paths is.
  using Sources = std::vector<std::vector<std::filesystem::path>>;
  [[nodiscard]] static Dataset from_sources(const Sources& sources);

  // Each source's files, to open the dataset again. Only here does a URL keep its password and
  // query.
  [[nodiscard]] Sources sources() const;

  // As it was given; of a list, the first.
  [[nodiscard]] const std::filesystem::path& path() const;

  // The absolute path or the URL of each file, in order.
  [[nodiscard]] std::vector<std::filesystem::path> files() const;

  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] const Schema& schema() const;

  // The field's place in the schema. Throws ArgumentError if there is none of that name.
  [[nodiscard]] std::size_t field_index(std::string_view name) const;

  [[nodiscard]] const FieldStats& stats(std::string_view field) const;

  // The class names of the first label field, if any.
  [[nodiscard]] const std::vector<std::string>& classes() const;

  // Identifies the contents: files with the same samples, stored the same way, share it.
  [[nodiscard]] std::uint64_t content_hash() const;

  // A copy of one sample, with images decoded to H×W×C. Throws ArgumentError if `index` is out
  // of range, and FormatError if the sample is damaged.
  [[nodiscard]] Sample at(std::int64_t index) const;

  // One field as the writer stored it: an encoded image comes back as its Bytes.
  [[nodiscard]] Value stored(std::int64_t index, std::string_view field) const;

  // The name that the sample was written with, such as its original path. May be empty.
  [[nodiscard]] std::string name(std::int64_t index) const;

 private:
  friend class Reader;
  explicit Dataset(std::shared_ptr<const Reader> reader) : reader_(std::move(reader)) {}
  static std::shared_ptr<const Reader> open(const std::vector<std::filesystem::path>& paths);

  std::shared_ptr<const Reader> reader_;
};

}  // namespace headrace
