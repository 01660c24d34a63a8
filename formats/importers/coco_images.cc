#include "formats/importers/coco_images.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "base/text.h"
#include "formats/importers/annotated_images.h"
#include "formats/importers/file_finder.h"
#include "formats/importers/splits.h"

namespace headrace {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kProbedImages = 16;
constexpr std::size_t kMaxImageFolders = 256;
constexpr int kWholePath = 0;

// The last `parts` of a path that may be Windows', or all of it.
std::string tail_of_path(std::string path, int parts) {
  if (parts == kWholePath || path.empty()) return path;
  std::ranges::replace(path, '\\', '/');
  std::size_t start = path.size();
  for (int i = 0; i < parts && start > 0; ++i) {
    start = path.rfind('/', start - 1);
    if (start == std::string::npos) return path;
  }
  return path.substr(start + 1);
}

// LVIS has only addresses, which end with COCO's folder and file.
std::string listed_name(const CocoImage& image) {
  return image.file_name.empty() ? tail_of_path(image.url, 2) : image.file_name;
}

// `start`, and two levels of folders below it.
std::vector<std::string> folders_from(Survey& survey, const std::string& start) {
  std::vector<std::string> folders = {start};
  std::size_t level_begin = 0;
  for (int depth = 0; depth < 2; ++depth) {
    const std::size_t level_end = std::min(folders.size(), kMaxImageFolders);
    for (std::size_t i = level_begin; i < level_end; ++i) {
      const std::string parent = folders[i];
      for (const std::string& name : survey.list(parent).folders)
        folders.push_back(parent + name + '/');
    }
    level_begin = level_end;
  }
  folders.resize(std::min(folders.size(), kMaxImageFolders));
  return folders;
}

class CocoImageSearch {
 public:
  CocoImageSearch(const CocoFile& coco, const Place& json, const SourceOptions& options)
      : coco_(coco), json_(json), has_root_(!options.root.empty()) {
    const fs::path file = json.file;
    const fs::path folder = fs::absolute(json.tree->path() / file).lexically_normal().parent_path();
    const bool lies_beside_images = names_annotations_folder(folder.filename());
    const auto as_folder = [](const fs::path& path) { return (path / "").native(); };
    split_ = parse_split(file.stem().native()).split;
    if (split_.empty()) split_ = parse_split(folder.filename().native()).split;

    tree_ = json.tree;
    if (has_root_) {
      tree_ = open_root(options);
    } else if (file.has_parent_path()) {
      home_ = as_folder(file.parent_path());
      start_ = lies_beside_images ? as_folder(file.parent_path().parent_path()) : home_;
    } else if (lies_beside_images && fs::is_directory(json.tree->path())) {
      tree_ = folder_tree(folder.parent_path());
      home_ = as_folder(folder.filename());
    }
  }

  // Exports often hold paths of the machine that made them, so shorter tails are tried too.
  CocoImageFiles run() {
    for (const int parts : {kWholePath, 2, 1}) {
      if (holds_images(home_, parts)) return files_in(home_, parts);
    }
    Survey survey(tree_);
    const std::vector<std::string> folders = folders_from(survey, start_);
    for (const int parts : {kWholePath, 2, 1}) {
      std::vector<std::string> found = folders;
      std::erase_if(found, [&](const std::string& folder) { return !holds_images(folder, parts); });
      if (!found.empty()) return files_in(choose_folder(std::move(found)), parts);
    }
    // Most images are missing, and each will be named as a bad sample.
    if (has_root_ && count_images(home_, kWholePath) > 0) return files_in(home_, kWholePath);
    throw ArgumentError(fmt::format(
        "{}: its images, such as '{}', are not in {} or the folders there. Give their folder or "
        "archive with --root.",
        json_.shown(), name_of_listed(0), tree_->shown(start_)));
  }

 private:
  [[nodiscard]] std::string name_of_listed(std::size_t number) const {
    return listed_name(coco_.images[coco_.listed_images[number]]);
  }

  [[nodiscard]] std::string path_of(std::size_t number, const std::string& folder,
                                    int parts) const {
    return path_in(folder + tail_of_path(name_of_listed(number), parts), *tree_);
  }

  [[nodiscard]] std::size_t probes() const {
    return std::min(kProbedImages, coco_.listed_images.size());
  }

  [[nodiscard]] std::size_t count_images(const std::string& folder, int parts) const {
    std::size_t found = 0;
    for (std::size_t i = 0; i < probes(); ++i) {
      if (tree_->has(path_of(coco_.listed_images.size() * i / probes(), folder, parts))) ++found;
    }
    return found;
  }

  [[nodiscard]] bool holds_images(const std::string& folder, int parts) const {
    return 2 * count_images(folder, parts) >= probes();
  }

  // Each split may have a 1.jpg, and so may a folder of masks or of drawn results.
  [[nodiscard]] std::string choose_folder(std::vector<std::string> folders) const {
    const std::string json_name = fs::path(json_.file).stem();
    const auto rank = [&](const std::string& folder) {
      const std::string name = fs::path(folder).parent_path().filename();
      const std::string split = parse_split(folder).split;
      const bool is_other_split = !split.empty() && !split_.empty() && split != split_;
      return std::tuple(!is_other_split, !split.empty() && json_name.ends_with(name),
                        !split.empty() && split == split_,
                        lower_case(folder).find("images") != std::string::npos);
    };
    std::ranges::stable_sort(folders, std::greater(), rank);
    if (folders.size() > 1 && rank(folders[0]) == rank(folders[1])) {
      throw ArgumentError(fmt::format("{}: both {} and {} have its images. Choose one with --root.",
                                      json_.shown(), tree_->shown(folders[0]),
                                      tree_->shown(folders[1])));
    }
    if (!std::get<0>(rank(folders[0]))) {
      throw ArgumentError(fmt::format(
          "{}: files of its images' names are only in {}, which is another split's folder. Give "
          "the images' folder with --root.",
          json_.shown(), tree_->shown(folders[0])));
    }
    return folders[0];
  }

  [[nodiscard]] CocoImageFiles files_in(const std::string& folder, int parts) const {
    CocoImageFiles files{tree_, folder};
    std::map<std::string, std::string> names_by_path;
    for (std::size_t i = 0; i < coco_.listed_images.size(); ++i) {
      files.paths.push_back(path_of(i, folder, parts));
      if (parts == kWholePath) continue;
      const std::string name = name_of_listed(i);
      const std::string& first = names_by_path.try_emplace(files.paths[i], name).first->second;
      if (first == name) continue;
      throw ArgumentError(
          fmt::format("{}: '{}' and '{}' are not found, and only one can be {}. Give the folder "
                      "from which their paths count with --root.",
                      json_.shown(), first, name, tree_->shown(files.paths[i])));
    }
    return files;
  }

  const CocoFile& coco_;
  const Place& json_;
  bool has_root_;
  std::string split_;  // That the JSON's name or folder stands for.
  std::shared_ptr<Tree> tree_;
  std::string home_;   // The root, or the JSON's folder. It wins over all others.
  std::string start_;  // Where the search starts.
};

}  // namespace

bool names_annotations_folder(const std::string& name) {
  const std::string lower = lower_case(name);
  return lower.find("annot") != std::string::npos || lower == "labels" || lower == "json" ||
         lower == "jsons" || lower == "ann";
}

CocoImageFiles find_coco_images(const CocoFile& coco, const Place& json,
                                const SourceOptions& options) {
  return CocoImageSearch(coco, json, options).run();
}

}  // namespace headrace
