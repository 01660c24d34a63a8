#pragma once

// The classes of the training split, for the labels of another split to follow.

#include <filesystem>
#include <string>
#include <vector>

#include "formats/importers/source.h"

namespace headrace {

// The names of the class folders in `folder`. If there are none, those of its tars, unless these
// are only numbered.
std::vector<std::string> class_folders_or_tars(const Tree& tree, const std::string& folder);

// The classes of the source's label. Empty if it has none.
std::vector<std::string> classes_of_label(const ImportSource& source);

// For a local source such as root/val, val.csv or val/metadata.csv: sets its `training_classes`
// from the training split beside it. If that cannot be read, a note names --classes-from.
void find_training_classes_beside(const std::filesystem::path& path, const SourceOptions& options,
                                  ImportSource& source);

}  // namespace headrace
