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

// For a source such as root/val, val.csv, val/metadata.csv or val-0.tar and val-1.tar: sets its
// `training_classes` from the training split beside it. If that cannot be read, or the source is
// behind a URL, a note names --classes-from.
void find_training_classes_beside(const std::vector<std::filesystem::path>& paths,
                                  const SourceOptions& options, ImportSource& source);

}  // namespace headrace
