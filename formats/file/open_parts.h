#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <vector>

#include "formats/file/metadata.h"
#include "formats/file/part.h"
#include "headrace/dataset.h"

namespace headrace {

struct RemoteStore;

// The files of one dataset.
struct OpenParts {
  std::filesystem::path path;  // The first that was given, without any secret.
  std::vector<std::unique_ptr<const Part>> parts;
  std::vector<std::size_t> parts_per_input;
  Metadata metadata;                    // Of all parts together.
  std::shared_ptr<RemoteStore> remote;  // Null if all parts are local.
};

// Each path or URL is a file, a folder of them or a pattern. Each list of paths is one input.
// Throws FileError if a file is missing, and FormatError if one is damaged or unlike the first.
[[nodiscard]] OpenParts open_parts(const Dataset::Sources& inputs);

}  // namespace headrace
