#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "headrace/import.h"
#include "headrace/schema.h"

namespace headrace {

using SampleSink = std::function<void(Sample sample, std::string name)>;

// A source that has been recognised.
struct Source {
  std::string description;
  Schema schema;
  std::int64_t samples = 0;  // 0 if it cannot tell.
  std::function<void(const SampleSink&)> read;
};

// Each gives nothing if `path` is not of its kind, and throws if it is but cannot be read.
std::optional<Source> open_idx(const std::filesystem::path& path, const ImportOptions& options);
std::optional<Source> open_cifar(const std::filesystem::path& path, const ImportOptions& options);
std::optional<Source> open_class_folders(const std::filesystem::path& path,
                                         const ImportOptions& options);

// What a folder holds, sorted by name, without the litter of file managers and notebooks.
std::vector<std::filesystem::directory_entry> entries_of(const std::filesystem::path& folder);

// "0", "1" and so on, for a source that does not name its classes.
std::vector<std::string> numbered_classes(int count);

}  // namespace headrace
