#include "formats/importers/kinds.h"

#include <algorithm>
#include <array>

#include "base/names.h"
#include "base/text.h"

namespace headrace {
namespace {

bool is_of_tokens(std::string_view name) {
  return std::ranges::any_of(std::array{"attention", "attn", "token", "causal"}, [&](auto word) {
    return lower_case(name).find(word) != std::string::npos;
  });
}

}  // namespace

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
  if ((word.find("mask") != std::string::npos && !is_of_tokens(name)) ||
      is_one_of({"seg", "segmentation", "annotation", "label"}, {"", "s", "map", "path", "file"}))
    return Kind::kMask;
  return std::nullopt;
}

Role role_of(std::optional<Kind> kind) {
  if (kind == Kind::kMask) return Role::kMask;
  if (kind == Kind::kBoxes || kind == Kind::kXywh) return Role::kBoxes;
  return kind == Kind::kKeypoints ? Role::kKeypoints : Role::kNone;
}

bool could_be_mask(std::string_view name, const Shape& shape) {
  return !is_of_tokens(name) && (shape.size() > 2 || (shape.size() == 2 && shape[0] != 1));
}

std::optional<Field> field_of(Kind kind, const std::string& name) {
  switch (kind) {
    case Kind::kImage:
      return Field::image(name);
    case Kind::kLabel:
      return Field::label(name);
    case Kind::kInteger:
      return Field::integer(name);
    case Kind::kFloat:
      return Field::floating(name);
    case Kind::kBytes:
      return Field::bytes(name);
    case Kind::kText:
    case Kind::kSkip:
      return Field::text(name);
    default:
      return std::nullopt;
  }
}

std::string extension_of(std::string_view name) {
  const std::size_t dot = name.rfind('.');
  return dot == std::string_view::npos ? "" : lower_case(name.substr(dot));
}

std::optional<Kind> kind_of_file(std::string_view name) {
  constexpr std::string_view kImages[] = {".jpg",  ".jpeg", ".png",  ".ppm",  ".bmp",
                                          ".pgm",  ".tif",  ".tiff", ".webp", ".gif",
                                          ".jfif", ".jpe",  ".pbm",  ".pnm",  ".avif"};
  const std::string extension = extension_of(name);
  if (std::ranges::count(kImages, extension) > 0) return Kind::kImage;
  if (extension == ".npy") return Kind::kArray;
  if (extension == ".bin") return Kind::kBytes;
  return std::nullopt;
}

}  // namespace headrace
