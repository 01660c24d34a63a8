#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "formats/importers/tree.h"
#include "headrace/import.h"
#include "headrace/schema.h"

namespace headrace {

// Calls `make` at once. That may throw BadSample.
using SampleSink = std::function<void(std::string name, const std::function<Sample()>& make)>;

// A source that has been recognised.
struct ImportSource {
  std::string description;
  Schema schema;
  std::int64_t units = 0;  // Samples or shards: what can be split among parts.
  std::function<void(std::int64_t begin, std::int64_t end, const SampleSink&)> read;
  std::vector<std::string_view> takes;  // Which of "split", "labels", "root", "types", "decimal".
  std::vector<std::string> notes;
  bool in_shards = false;
  bool numbered_classes = false;  // Their names are made up.
};

// Recognises what `path` is. Throws if it is nothing that can be converted.
ImportSource open_source(const std::filesystem::path& path, const ImportOptions& options,
                         const std::filesystem::path& spool_folder);

// One file of a tree, or with no name all of it.
struct Place {
  std::shared_ptr<Tree> tree;
  std::string file;

  [[nodiscard]] std::string shown() const { return tree->shown(file); }
};

// Each gives nothing if the place is not of its kind, and throws if it is but cannot be read.
std::optional<ImportSource> open_cifar(const Place& place, const ImportOptions& options);
std::optional<ImportSource> open_idx(const Place& place, const ImportOptions& options);
std::optional<ImportSource> open_numpy(const Place& place, const ImportOptions& options);
std::optional<ImportSource> open_beton(const Place& place, const ImportOptions& options);
std::optional<ImportSource> open_image_folders(const Place& place, const ImportOptions& options);

// Its paths refer to `root`.
std::optional<ImportSource> open_manifest(const Place& place, const std::shared_ptr<Tree>& root,
                                          const ImportOptions& options);

// It reads them only through open_stream(), from front to back.
ImportSource open_webdataset(const std::vector<std::filesystem::path>& shards,
                             const ImportOptions& options);
bool looks_like_webdataset(const std::filesystem::path& file);

// "0", "1" and so on, for a source that does not name its classes.
std::vector<std::string> numbered_classes(int count);

}  // namespace headrace
