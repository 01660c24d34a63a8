#include "importers/kinds.h"

#include <algorithm>

#include "base/names.h"
#include "base/text.h"

namespace headrace {

std::optional<Kind> kind_given(const ImportOptions& options, const std::string& name) {
  constexpr std::string_view kNames[] = {"image", "mask",      "label", "class", "integer",
                                         "float", "text",      "bytes", "array", "boxes",
                                         "xywh",  "keypoints", "skip"};
  const auto found = options.types.find(name);
  if (found == options.types.end()) return std::nullopt;
  return enum_named<Kind>("type", found->second, kNames);
}

void check_types(const ImportOptions& options, const std::vector<std::string>& names) {
  const std::vector<std::string_view> known(names.begin(), names.end());
  for (const auto& [name, type] : options.types) index_named("field", name, known);
}

std::optional<Kind> kind_suggested(std::string_view name) {
  std::string word = lower_case(name.substr(name.rfind('.') + 1));
  std::erase_if(word, [](char c) { return c == '_' || c == ' ' || c == '-'; });
  const auto is_one_of = [&](std::initializer_list<std::string_view> stems,
                             std::initializer_list<std::string_view> endings) {
    return std::ranges::any_of(stems, [&](std::string_view stem) {
      return word.starts_with(stem) && std::ranges::count(endings, word.substr(stem.size())) > 0;
    });
  };
  if (is_one_of({"label", "class", "cls", "target", "category"},
                {"", "s", "id", "name", "index", "idx"}))
    return Kind::kLabel;
  if (is_one_of({"box", "bbox", "boundingbox"}, {"", "es", "s"})) return Kind::kBoxes;
  if (is_one_of({"keypoint", "landmark"}, {"", "s"})) return Kind::kKeypoints;
  if (word.find("mask") != std::string::npos ||
      is_one_of({"seg", "segmentation", "annotation", "label"}, {"", "s", "map", "path", "file"}))
    return Kind::kMask;
  return std::nullopt;
}

Role role_of(std::optional<Kind> kind) {
  if (kind == Kind::kMask) return Role::kMask;
  if (kind == Kind::kBoxes || kind == Kind::kXywh) return Role::kBoxes;
  return kind == Kind::kKeypoints ? Role::kKeypoints : Role::kNone;
}

std::string extension_of(std::string_view name) {
  const std::size_t dot = name.rfind('.');
  return dot == std::string_view::npos ? "" : lower_case(name.substr(dot));
}

std::optional<Kind> kind_of_file(std::string_view name) {
  constexpr std::string_view kImages[] = {".jpg",  ".jpeg", ".png",  ".ppm",  ".bmp",
                                          ".pgm",  ".tif",  ".tiff", ".webp", ".gif",
                                          ".jfif", ".jpe",  ".pbm",  ".pnm"};
  const std::string extension = extension_of(name);
  if (std::ranges::count(kImages, extension) > 0) return Kind::kImage;
  if (extension == ".npy") return Kind::kArray;
  if (extension == ".bin") return Kind::kBytes;
  return std::nullopt;
}

}  // namespace headrace
