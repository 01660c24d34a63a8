#include "formats/importers/tree.h"

#include <algorithm>
#include <utility>

#include "formats/importers/splits.h"

namespace headrace {

std::vector<std::string> files_below(const Tree& tree, const std::string& folder, int max_depth) {
  const Tree::Listing listing = tree.list(folder);
  std::vector<std::string> files;
  files.reserve(listing.files.size());
  for (const std::string& file : listing.files) files.push_back(folder + file);
  if (max_depth == 0) return files;
  for (const std::string& inner : listing.folders) {
    for (std::string& file : files_below(tree, folder + inner + '/', max_depth - 1))
      files.push_back(std::move(file));
  }
  return files;
}

std::string wrapper_folder(const Tree& tree) {
  std::string wrapper;
  Tree::Listing listing = tree.list("");
  while (listing.folders.size() == 1 && listing.files.empty()) {
    const std::string name = listing.folders[0];
    listing = tree.list(wrapper + name + '/');
    const bool is_class = !wrapper.empty() && listing.folders.empty();
    if (is_class || parse_split(name).is_plain()) break;
    wrapper += name + '/';
  }
  return wrapper;
}

bool is_litter(std::string_view path) {
  constexpr std::string_view kLitter[] = {
      "__MACOSX",     "Icon\r", "Thumbs.db",   "desktop.ini", "Desktop.ini",
      "$RECYCLE.BIN", "@eaDir", "__pycache__", "lost+found",  "System Volume Information"};
  for (std::size_t at = 0; at < path.size();) {
    const std::string_view part = path.substr(at, path.find('/', at) - at);
    if (part.starts_with('.') || std::ranges::count(kLitter, part) > 0) return true;
    at += part.size() + 1;
  }
  return false;
}

}  // namespace headrace
