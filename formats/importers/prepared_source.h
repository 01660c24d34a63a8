#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>

#include "formats/importers/source.h"

namespace headrace {

// A source, with all that the options change about it. Writing and loading in place both start
// here.
struct PreparedSource {
  ImportSource source;

  // Null unless the labels follow other classes than the source's own. Apply it to each sample. It
  // uses only the value at `label_field`, and throws BadSample.
  std::function<void(Sample&)> relabel;
  std::size_t label_field = 0;
};

// Throws if the source has no samples, or an option means nothing for it.
[[nodiscard]] PreparedSource prepare_source(const std::filesystem::path& from,
                                            const SourceOptions& options);

}  // namespace headrace
