#pragma once

// Parquet and Arrow files as a source, for converting and for loading in place.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "formats/arrow/declarations.h"
#include "formats/arrow/table_file.h"
#include "formats/importers/source.h"
#include "formats/remote/client.h"

namespace headrace {

// `paths` are what the user's `source` stands for. Nothing unless they are all such files.
std::optional<ImportSource> open_arrow_files(const std::filesystem::path& source,
                                             const std::vector<std::filesystem::path>& paths,
                                             remote::Client& client, const SourceOptions& options);

// A prefix in a store, and the paths of all objects below it. Nothing unless some are such files.
std::optional<ImportSource> open_arrow_prefix(const std::filesystem::path& url,
                                              std::vector<std::string> files,
                                              remote::Client& client, const SourceOptions& options);

// The same for a local folder. If it `has_other_samples`, such as a README's pictures, the files'
// names must also show them to be a dataset's parts.
std::optional<ImportSource> open_arrow_tree(const Tree& folder, bool has_other_samples,
                                            const SourceOptions& options);

[[nodiscard]] ImportSource open_arrow_rows(TableInMemory rows, const Declarations& declared,
                                           const SourceOptions& options);

// Whether save_to_disk() has written the folder, or its folder `data` is as on the Hub. Whatever
// else lies there is then no sample. This is quick to tell.
bool is_hugging_face_folder(const Tree& folder);

}  // namespace headrace
