// A folder of class folders, with the order and the labels of torchvision's ImageFolder.

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <memory>

#include "headrace/error.h"
#include "importers/source.h"

namespace headrace {
namespace {

namespace fs = std::filesystem;

// The images in each folder. ImageFolder sorts the folders by their whole paths.
using Listing = std::map<std::string, std::vector<std::string>>;

bool is_image_name(const fs::path& path) {
  constexpr std::string_view kExtensions[] = {".jpg", ".jpeg", ".png",  ".ppm", ".bmp",
                                              ".pgm", ".tif",  ".tiff", ".webp"};
  std::string extension = path.extension();
  std::ranges::transform(extension, extension.begin(),
                         [](unsigned char c) { return std::tolower(c); });
  return std::ranges::count(kExtensions, extension) > 0;
}

void list_images(const fs::path& root, const fs::path& folder, Listing& listing) {
  for (const auto& entry : entries_of(root / folder)) {
    if (entry.is_directory()) {
      if (entry.is_symlink() && (fs::canonical(root / folder) / "")
                                    .native()
                                    .starts_with((fs::canonical(entry) / "").native())) {
        throw FormatError(entry.path().string() +
                          ": this link leads back to a folder above it; remove it");
      }
      list_images(root, folder / entry.path().filename(), listing);
    } else if (is_image_name(entry)) {
      listing[folder].push_back(entry.path().filename());
    }
  }
}

// Without this, train/ and test/ would become two classes.
fs::path folder_of_split(const fs::path& path, const std::string& split) {
  const auto has = [&](const std::string& name) { return fs::is_directory(path / name); };
  if (split.empty())
    return has("train") && (has("test") || has("val") || has("valid") || has("validation"))
               ? path / "train"
               : path;
  if (!has(split))
    throw ArgumentError(fmt::format(
        "{}: it has no folder '{}'; leave the split out to take all of it", path.string(), split));
  return path / split;
}

}  // namespace

std::optional<Source> open_class_folders(const fs::path& path, const ImportOptions& options) {
  if (!fs::is_directory(path)) return std::nullopt;
  const fs::path root = folder_of_split(path, options.split);
  std::vector<std::string> classes;
  const auto listings = std::make_shared<std::vector<Listing>>();
  std::int64_t samples = 0;
  for (const auto& entry : entries_of(root)) {
    if (!entry.is_directory()) continue;
    classes.push_back(entry.path().filename());
    list_images(root, classes.back(), listings->emplace_back());
    for (const auto& [folder, files] : listings->back()) samples += std::ssize(files);
  }
  if (samples == 0) return std::nullopt;
  return Source{fmt::format("{} class folders in {}", classes.size(), root.string()),
                {Field::image("image"), Field::label("label", classes)},
                samples,
                [=](const SampleSink& sink) {
                  for (std::int64_t label = 0; label < std::ssize(*listings); ++label) {
                    for (const auto& [folder, files] : (*listings)[label]) {
                      for (const std::string& file : files)
                        sink({FileContents{root / folder / file}, label}, fs::path(folder) / file);
                    }
                  }
                }};
}

}  // namespace headrace
