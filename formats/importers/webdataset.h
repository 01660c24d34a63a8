#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "formats/importers/source.h"

namespace headrace {

// What the first names in a file show. All is false if it is no tar.
struct TarContents {
  bool is_tar = false;
  bool is_empty = false;
  bool is_webdataset = false;        // Its samples have several files each.
  bool has_uniform_samples = false;  // It could be read as a shard, if only with one field.
  bool is_mostly_images = false;
  std::set<std::string> folders;  // Those that hold its images.
};

TarContents peek_into_tar(const std::filesystem::path& file, const SourceOptions& options);

// Whether the files of some sample are not neighbours. It reads all names of a tar.
bool has_scattered_samples(const std::filesystem::path& tar, const SourceOptions& options);

// The shards may be URLs.
ImportSource open_webdataset(const std::vector<std::filesystem::path>& shards,
                             const SourceOptions& options);

}  // namespace headrace
