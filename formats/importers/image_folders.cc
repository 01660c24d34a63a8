// Class folders, with the order and the labels of torchvision's ImageFolder, or images alone.

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <memory>

#include "base/text.h"
#include "formats/importers/kinds.h"
#include "formats/importers/source.h"

namespace headrace {
namespace {

constexpr int kMaxDepth = 64;

// The images in each folder. ImageFolder sorts the folders by their whole paths.
using Images = std::map<std::string, std::vector<std::string>>;

// For a note such as "3 files, such as a.txt, are ...".
struct Examples {
  std::int64_t count = 0;
  std::string first;

  void add(const std::string& folder, const std::string& name) {
    if (count++ == 0) first = folder + name;
  }
  void report(std::string_view what, std::vector<std::string>& notes) const {
    if (count > 0)
      notes.push_back(fmt::format("{}: {}{}", what, first,
                                  count > 1 ? fmt::format(" and {} more", count - 1) : ""));
  }
};

struct Survey {
  std::shared_ptr<Tree> tree;
  std::string root;
  std::vector<Images> classes;
  std::int64_t samples = 0;
  Examples others;
  Examples unusual;

  void take(const std::string& folder, std::vector<std::string> files, Images& images) {
    constexpr std::string_view kUnusual[] = {".gif", ".jfif", ".jpe", ".pbm", ".pnm"};
    std::erase_if(files, [&](const std::string& file) {
      if (std::ranges::count(kUnusual, extension_of(file)) > 0) unusual.add(folder, file);
      if (kind_of_file(file) == Kind::kImage) return false;
      others.add(folder, file);
      return true;
    });
    samples += std::ssize(files);
    if (!files.empty()) images[folder.substr(0, folder.size() - 1)] = std::move(files);
  }

  void walk(const std::string& folder, int depth, Images& images) {
    if (depth > kMaxDepth) {
      throw FormatError(fmt::format("{}: folders nest over {} deep here; flatten them",
                                    tree->shown(root + folder), kMaxDepth));
    }
    Tree::Listing listing = tree->list(root + folder);
    take(folder, std::move(listing.files), images);
    for (const std::string& inner : listing.folders) walk(folder + inner + '/', depth + 1, images);
  }

  void each(std::int64_t begin, std::int64_t end,
            const std::function<void(const std::string&, std::int64_t)>& visit) const {
    std::int64_t index = 0;
    for (std::int64_t label = 0; label < std::ssize(classes); ++label) {
      for (const auto& [folder, files] : classes[label]) {
        const std::string prefix = folder.empty() ? "" : folder + '/';
        for (const std::string& file : files) {
          if (index >= begin && index < end) visit(prefix + file, label);
          ++index;
        }
      }
    }
  }
};

// Without this, train/ and test/ would become two classes.
std::string folder_of_split(const Tree& tree, const std::vector<std::string>& folders,
                            const std::string& split) {
  const auto named = [&](std::string_view name) {
    const auto found = std::ranges::find(folders, lower_case(name), lower_case);
    return found == folders.end() ? "" : *found + '/';
  };
  if (split.empty()) {
    const bool has_other =
        !(named("test") + named("val") + named("valid") + named("validation")).empty();
    return has_other ? named("train") : "";
  }
  if (named(split).empty()) {
    throw ArgumentError(
        fmt::format("{}: it has no folder '{}'; leave the split out to take all of it",
                    tree.path().string(), split));
  }
  return named(split);
}

}  // namespace

std::optional<ImportSource> open_image_folders(const Place& place, const ImportOptions& options) {
  const auto survey = std::make_shared<Survey>(Survey{place.tree});
  Tree::Listing top = place.tree->list("");
  survey->root = folder_of_split(*place.tree, top.folders, options.split);
  if (!survey->root.empty()) top = place.tree->list(survey->root);

  ImportSource source{.schema = {Field::image("image")}, .takes = {"split"}};
  std::vector<std::string> classes;
  Examples empty;
  for (const std::string& folder : top.folders) {
    classes.push_back(as_utf8(folder));
    survey->walk(folder + '/', 1, survey->classes.emplace_back());
    if (survey->classes.back().empty()) empty.add(folder, "");
  }
  const bool labelled = survey->samples > 0;
  if (labelled) {
    Examples loose;
    for (const std::string& file : top.files)
      (kind_of_file(file) == Kind::kImage ? loose : survey->others).add("", file);
    loose.report("left out, since they are in no class folder", source.notes);
    empty.report("classes with no images", source.notes);
    survey->unusual.report("taken, though ImageFolder would leave them out", source.notes);
    source.schema.push_back(Field::label("label", classes));
  } else {
    survey->take("", std::move(top.files), survey->classes.emplace_back());
  }
  if (survey->samples == 0) return std::nullopt;
  survey->others.report("left out, since they are not named as images", source.notes);

  source.description = fmt::format(
      "{} in {}",
      labelled ? fmt::format("{} class folders", classes.size()) : "images with no labels",
      place.tree->shown(survey->root));
  source.units = survey->samples;
  source.read = [survey, labelled](std::int64_t begin, std::int64_t end, const SampleSink& sink) {
    Tree& tree = *survey->tree;
    survey->each(begin, end,
                 [&](const std::string& name, std::int64_t) { tree.want(survey->root + name); });
    survey->each(begin, end, [&](const std::string& name, std::int64_t label) {
      sink(name, [&] {
        Sample sample;
        sample.push_back(tree.value(survey->root + name));
        if (labelled) sample.emplace_back(label);
        return sample;
      });
    });
  };
  return source;
}

}  // namespace headrace
