#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "headrace/import.h"
#include "headrace/schema.h"

namespace headrace {

struct DryRun {
  std::string source;  // What the source was recognised as.
  Schema schema;
  std::vector<std::string> notes;
  std::int64_t min_samples = 0;
  bool is_counted = false;  // Whether `min_samples` are all. Shards are not counted.
};

// What import_dataset() would make, with the same arguments. It writes nothing, and checks no
// sample.
DryRun dry_run(const std::filesystem::path& source, const std::filesystem::path& path,
               const ImportOptions& options);

}  // namespace headrace
