#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "headrace/writer.h"

namespace headrace {

struct ImportOptions {
  // "train" or "test", for a source that has both. Empty means "train" there.
  std::string split;

  // For CIFAR-100: "fine" (the default), "coarse" or "both".
  std::string labels;

  // The fields to compress with LZ4.
  std::vector<std::string> compress;

  WriterOptions writer;

  // Called on the caller's thread after each sample. `total` is 0 if the source cannot tell.
  // What it throws ends the import.
  std::function<void(std::int64_t done, std::int64_t total)> progress;
};

struct ImportSummary {
  std::string source;  // What the source was recognised as, such as "CIFAR-10, train split".
  std::int64_t samples = 0;
};

// Converts `source` into the dataset file `path`. The source is recognised by its content; see
// docs/convert.md for the kinds. On any error, nothing is left under `path`.
ImportSummary import_dataset(const std::filesystem::path& source, const std::filesystem::path& path,
                             const ImportOptions& options = {});

}  // namespace headrace
