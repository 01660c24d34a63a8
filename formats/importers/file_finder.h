#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/importers/tree.h"

namespace headrace {

// Where the files that a column names are, if the names alone do not say: Kaggle's tables have ids
// such as 0a1b, for train_images/0a1b.png.
struct FileLocation {
  std::vector<std::string> folders;  // To try in order. Empty: the names are whole paths.
  std::string suffix;                // The one to try first.
  std::size_t digits = 0;            // A number with fewer gets zeros in front.
};

// `name` with zeros in front, if it is a number of fewer than `digits` digits.
std::string padded_with_zeros(std::string name, std::size_t digits);

// The file that a table's cell names, as `root` spells it. It need not exist.
std::string path_in(std::string_view cell, const Tree& root, const FileLocation& location = {});

// Looks for images in a tree's top and in two levels of its folders.
class FileFinder {
 public:
  // Where several folders have a file, one that is named after `split` wins.
  FileFinder(const Tree& root, std::string split) : root_(root), split_(std::move(split)) {}

  // Whether `cell` names a file, with or without its folder and suffix.
  [[nodiscard]] bool finds(std::string_view cell) const;

  // Nothing unless most of the `cells` are found. Throws ArgumentError if they could be the files
  // of either of two folders.
  [[nodiscard]] std::optional<FileLocation> locate(const std::vector<std::string>& cells,
                                                   bool are_masks) const;

 private:
  [[nodiscard]] const std::vector<std::string>& folders() const;

  const Tree& root_;
  std::string split_;
  mutable std::vector<std::string> folders_;  // Listed when first needed.
};

}  // namespace headrace
