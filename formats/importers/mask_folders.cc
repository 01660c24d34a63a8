// A folder of images beside a folder of their masks. Files are paired by name.

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/text.h"
#include "formats/importers/kinds.h"
#include "formats/importers/listing.h"
#include "formats/importers/source.h"
#include "formats/importers/splits.h"

namespace headrace {
namespace {

constexpr int kMaxPairedDepth = 4;

struct ImageAndMask {
  std::string image;
  std::string mask;
};

// Paths below `folder`.
std::vector<std::string> images_below(const Tree& tree, const std::string& folder) {
  std::vector<std::string> files = files_below(tree, folder, kMaxPairedDepth);
  std::erase_if(files, [](const std::string& file) { return kind_of_file(file) != Kind::kImage; });
  for (std::string& file : files) file.erase(0, folder.size());
  return files;
}

std::string without_extension(const std::string& path) { return path.substr(0, path.rfind('.')); }

// "a/7" for a/7_mask.png, a/mask_7.png and a/img-7.jpg.
std::string without_role(const std::string& path) {
  constexpr std::string_view kWords[] = {"mask",        "masks",  "seg",      "segmentation", "gt",
                                         "label",       "labels", "labelids", "anno",         "lab",
                                         "annotation",  "l",      "m",        "image",        "img",
                                         "leftimg8bit", "rgb",    "sat"};
  const auto is_role = [&](const std::string& word) {
    return std::ranges::count(kWords, lower_case(word)) > 0;
  };
  const std::size_t folder_size = path.rfind('/') + 1;
  std::string stem = without_extension(path.substr(folder_size));
  const std::size_t last = stem.find_last_of("_-. ");
  if (last != std::string::npos && is_role(stem.substr(last + 1))) stem.erase(last);
  const std::size_t first = stem.find_first_of("_-. ");
  if (first != std::string::npos && is_role(stem.substr(0, first))) stem.erase(0, first + 1);
  return path.substr(0, folder_size) + stem;
}

std::string without_role_and_folder(const std::string& path) {
  return without_role(path.substr(path.rfind('/') + 1));
}

using PairingKey = std::string (*)(const std::string&);

// Gives nothing if a mask could be that of two images, or an image could have two masks.
std::vector<ImageAndMask> pair_by(PairingKey key_of, const std::vector<std::string>& images,
                                  const std::vector<std::string>& masks) {
  std::multimap<std::string, const std::string*> masks_by_key;
  for (const std::string& mask : masks) masks_by_key.emplace(key_of(mask), &mask);
  std::vector<ImageAndMask> pairs;
  std::set<const std::string*> taken;
  for (const std::string& image : images) {
    const auto [first, end] = masks_by_key.equal_range(key_of(image));
    if (first == end) continue;
    if (std::next(first) != end || !taken.insert(first->second).second) return {};
    pairs.push_back({image, *first->second});
  }
  return pairs;
}

// By the strictest rule among those that pair the most.
std::vector<ImageAndMask> pair_by_name(const std::vector<std::string>& images,
                                       const std::vector<std::string>& masks) {
  std::vector<ImageAndMask> best;
  for (const PairingKey key_of : {without_extension, without_role, without_role_and_folder}) {
    if (best.size() == std::min(images.size(), masks.size())) break;
    std::vector<ImageAndMask> pairs = pair_by(key_of, images, masks);
    if (pairs.size() > best.size()) best = std::move(pairs);
  }
  return best;
}

void note_unpaired(const std::vector<std::string>& files, const std::vector<ImageAndMask>& pairs,
                   std::string ImageAndMask::* side, const std::string& folder,
                   std::string_view what, Notes& notes) {
  std::set<std::string_view> paired;
  for (const ImageAndMask& pair : pairs) paired.insert(pair.*side);
  Examples unpaired;
  for (const std::string& file : files) {
    if (!paired.contains(file)) unpaired.add(folder + file);
  }
  unpaired.report(what, notes);
}

// Goes on into images/train/ and masks/train/, if the splits lie there. Returns whether they do.
bool enter_paired_splits(const Tree& tree, std::string& images, std::string& masks,
                         const std::string& wanted, Notes& notes) {
  const std::vector<std::string> inner = tree.list(images).folders;
  const bool is_lone_split = inner.size() == 1 && parse_split(inner[0]).is_plain();
  if (wanted == kNoSplits || (!are_splits(inner) && !is_lone_split)) return false;
  const std::vector<std::string> chosen = choose_split(inner, wanted, tree.shown(images), notes);
  for (std::size_t i = 1; i < chosen.size(); ++i)
    notes.push_back(fmt::format("left out: {0}; --split {0} takes it", chosen[i]));
  images += chosen[0] + '/';
  const std::vector<std::string> mask_splits = tree.list(masks).folders;
  const std::vector<std::string> same = names_in_split(mask_splits, chosen[0]);
  if (!same.empty()) {
    masks += same[0] + '/';
  } else if (std::ranges::any_of(mask_splits, &SplitName::is_plain, parse_split)) {
    // The masks of another split may have the same names.
    throw ArgumentError(fmt::format("{} has no masks. For the images alone, give it as the source.",
                                    tree.shown(images)));
  }
  return true;
}

Field field_of_masks(const ImportOptions& options) {
  check_types(options, {"mask"});
  const std::optional<Kind> given = kind_given(options, "mask");
  if (!given || given == Kind::kMask) return Field::mask("mask");
  const std::string& type = options.types.at("mask");
  if (type == "image" || type == "paired") return Field::image("mask").belonging_to("image");
  throw ArgumentError("the masks can have the type mask or image");
}

class MaskPairs final : public TreeListing {
 public:
  MaskPairs(std::shared_ptr<Tree> tree, std::string image_root, std::string mask_root,
            std::vector<ImageAndMask> pairs)
      : TreeListing(std::move(tree)),
        image_root_(std::move(image_root)),
        mask_root_(std::move(mask_root)),
        pairs_(std::move(pairs)) {}

  [[nodiscard]] std::int64_t size() const override { return std::ssize(pairs_); }
  [[nodiscard]] std::string name(std::int64_t sample) const override {
    return pairs_[sample].image;
  }
  [[nodiscard]] std::vector<std::string> files_of(std::int64_t sample) const override {
    return {image_root_ + pairs_[sample].image, mask_root_ + pairs_[sample].mask};
  }

  [[nodiscard]] std::optional<Sample> sample(std::int64_t sample, FieldList fields) const override {
    const std::vector<std::string> files = files_of(sample);
    Sample values(files.size());
    for (const std::size_t field : fields) values[field] = tree().value(files[field]);
    return values;
  }

 private:
  std::string image_root_;
  std::string mask_root_;
  std::vector<ImageAndMask> pairs_;
};

}  // namespace

std::optional<ImportSource> open_mask_folders(const std::shared_ptr<Tree>& tree,
                                              const SplitFolder& folder,
                                              const ImportOptions& options) {
  if (!options.labels.empty()) return std::nullopt;
  const std::vector<std::string> folders = tree->list(folder.path).folders;
  if (std::ranges::count_if(folders, names_folder_of_images) != 1) return std::nullopt;
  std::vector<std::string> mask_folders = folders;
  std::erase_if(mask_folders, [&](const std::string& name) {
    return !names_folder_of_masks(name) || images_below(*tree, folder.path + name + '/').empty();
  });
  if (mask_folders.size() != 1) return std::nullopt;

  const std::string& image_folder = *std::ranges::find_if(folders, names_folder_of_images);
  ImportSource source{.notes = folder.notes, .options_used = {"types"}};
  std::string image_root = folder.path + image_folder + '/';
  std::string mask_root = folder.path + mask_folders[0] + '/';
  if (!folder.path.empty() ||
      enter_paired_splits(*tree, image_root, mask_root, options.split, source.notes)) {
    source.options_used.emplace_back("split");
  }
  const std::vector<std::string> images = images_below(*tree, image_root);
  const std::vector<std::string> masks = images_below(*tree, mask_root);
  const auto pairs = std::make_shared<const std::vector<ImageAndMask>>(pair_by_name(images, masks));
  if (2 * pairs->size() <= std::min(images.size(), masks.size())) return std::nullopt;

  source.description = "images and their masks in " + tree->shown(folder.path);
  source.schema = {Field::image("image"), field_of_masks(options)};
  source.units = std::ssize(*pairs);
  source.notes.push_back(
      fmt::format("files were paired by name, as {} with {}; --labels folder makes the folders "
                  "classes",
                  image_root + pairs->front().image, mask_root + pairs->front().mask));
  note_unpaired(images, *pairs, &ImageAndMask::image, image_root,
                "left out, since they have no mask", source.notes);
  note_unpaired(masks, *pairs, &ImageAndMask::mask, mask_root, "left out, since they have no image",
                source.notes);
  Examples other_folders;
  for (const std::string& name : folders) {
    if (name != image_folder && name != mask_folders[0]) other_folders.add(folder.path + name);
  }
  other_folders.report("left out, as neither images nor masks", source.notes);
  // Such lists may set images aside for testing.
  Examples lists;
  for (const std::string& parent : {folder.path, mask_root}) {
    for (const std::string& file : tree->list(parent).files) {
      if (!is_table_name(file) && extension_of(file) != ".txt") continue;
      if (is_table_name(file) || !parse_split(file).split.empty()) lists.add(parent + file);
    }
  }
  lists.report("not read, so any splits that they list were merged", source.notes);

  read_from(std::make_shared<MaskPairs>(tree, image_root, mask_root, std::move(*pairs)), source);
  return source;
}

bool names_folder_of_images(const std::string& folder) {
  constexpr std::string_view kNames[] = {"image", "images", "img", "imgs", "jpegimages", "rgb"};
  return std::ranges::count(kNames, lower_case(folder)) > 0;
}

bool names_folder_of_masks(const std::string& folder) {
  const std::string name = lower_case(folder);
  return may_name_a_mask(name) || name.starts_with("segmentation") || name == "gt";
}

}  // namespace headrace
