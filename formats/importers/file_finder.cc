#include "formats/importers/file_finder.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "base/text.h"
#include "formats/importers/kinds.h"
#include "formats/importers/splits.h"

namespace headrace {
namespace {

constexpr std::size_t kMaxSearchedFolders = 256;
constexpr std::size_t kMaxCellBytes = 1024;

// With slashes, and with its accents composed as the file's are.
std::string spelled_as_in(const Tree& root, std::string_view cell) {
  std::string path(trimmed(cell));
  if (path.find('\\') != std::string::npos && !root.has(path))
    std::ranges::replace(path, '\\', '/');
  while (path.starts_with("./")) path.erase(0, 2);
  if (is_ascii(path) || root.has(path)) return path;
  for (const std::string& other : {composed(path), decomposed(path)}) {
    if (root.has(other)) return other;
  }
  return path;
}

// What `path` lacks to be a file: nothing, or an image's suffix.
std::optional<std::string> missing_suffix(const Tree& root, const std::string& path) {
  if (root.has(path)) return "";
  if (kind_of_file(path)) return std::nullopt;
  for (const std::string_view extension : kImageExtensions) {
    for (const std::string& suffix : {std::string(extension), upper_case(extension)}) {
      if (root.has(path + suffix)) return suffix;
    }
  }
  return std::nullopt;
}

bool could_be_a_name(std::string_view cell) {
  return !cell.empty() && cell.size() <= kMaxCellBytes &&
         cell.find("://") == std::string_view::npos;
}

bool is_folder_of_masks(const std::string& folder) {
  for (const std::filesystem::path& part : std::filesystem::path(folder)) {
    if (kind_suggested(part.native()) == Kind::kMask) return true;
  }
  return false;
}

}  // namespace

std::string padded_with_zeros(std::string name, std::size_t digits) {
  if (!name.empty() && name.size() < digits && without_digits(name).empty())
    name.insert(0, digits - name.size(), '0');
  return name;
}

std::string path_in(std::string_view cell, const Tree& root, const FileLocation& location) {
  std::string name = padded_with_zeros(spelled_as_in(root, cell), location.digits);
  if (location.folders.empty() || name.empty()) return name;
  for (const std::string& folder : location.folders) {
    std::string path = spelled_as_in(root, folder + name + location.suffix);
    if (root.has(path)) return path;
  }
  for (const std::string& folder : location.folders) {
    if (const auto suffix = missing_suffix(root, folder + name)) return folder + name + *suffix;
  }
  return location.folders[0] + name + location.suffix;
}

const std::vector<std::string>& FileFinder::folders() const {
  if (!folders_.empty()) return folders_;
  folders_.emplace_back();
  for (std::size_t i = 0; i < folders_.size() && folders_.size() < kMaxSearchedFolders; ++i) {
    const std::string parent = folders_[i];
    if (std::ranges::count(parent, '/') == 2) break;
    try {
      for (const std::string& name : root_.list(parent).folders)
        folders_.push_back(parent + name + '/');
    } catch (const Error&) {
      continue;  // The table may lie beside folders that have nothing to do with it.
    }
  }
  return folders_;
}

bool FileFinder::finds(std::string_view cell) const {
  if (!could_be_a_name(trimmed(cell))) return false;
  const std::string name = spelled_as_in(root_, cell);
  return root_.has(name) || std::ranges::any_of(folders(), [&](const std::string& folder) {
           return missing_suffix(root_, folder + name).has_value();
         });
}

std::optional<FileLocation> FileFinder::locate(const std::vector<std::string>& cells,
                                               bool are_masks) const {
  std::vector<std::string> names;
  for (const std::string& cell : cells) {
    if (could_be_a_name(cell)) names.push_back(spelled_as_in(root_, cell));
  }
  if (names.empty() || (!finds(names[0]) && !finds(names.back()))) return std::nullopt;

  // The higher a folder's rank, the more surely it is the one that is meant.
  const auto rank = [&](const std::string& folder) {
    return std::tuple(is_folder_of_masks(folder) == are_masks, parse_split(folder).split == split_,
                      folder.empty());
  };
  std::vector<std::string> ranked = folders();
  std::ranges::stable_sort(ranked, std::greater(), rank);
  FileLocation location;
  std::size_t found = 0;
  for (const std::string& name : names) {
    const std::string* home = nullptr;
    for (const std::string& folder : ranked) {
      if (home != nullptr && rank(folder) != rank(*home)) break;
      const std::optional<std::string> suffix =
          missing_suffix(root_, spelled_as_in(root_, folder + name));
      if (!suffix) continue;
      if (home != nullptr) {
        throw ArgumentError(
            fmt::format("both {} and {} have a file for '{}'. Choose one with --root.",
                        root_.shown(*home), root_.shown(folder), name));
      }
      home = &folder;
      location.suffix = *suffix;
    }
    if (home == nullptr) continue;
    ++found;
    if (std::ranges::count(location.folders, *home) == 0) location.folders.push_back(*home);
  }
  if (2 * found <= cells.size()) return std::nullopt;

  // Other rows may lie in folders like these, as images_part_2 is like images_part_1. But a file
  // must not come from another split's folder only because it has the same name there.
  const auto usual_rank = rank(location.folders[0]);
  for (const std::string& folder : ranked) {
    if (rank(folder) == usual_rank && std::ranges::count(location.folders, folder) == 0)
      location.folders.push_back(folder);
  }
  return location;
}

}  // namespace headrace
