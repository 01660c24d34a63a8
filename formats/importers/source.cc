#include "formats/importers/source.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/paths.h"
#include "base/text.h"
#include "formats/file/layout.h"
#include "formats/importers/kinds.h"
#include "formats/remote/client.h"

namespace headrace {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> files_ending_in(const Tree::Listing& listing,
                                         std::initializer_list<std::string_view> endings) {
  std::vector<std::string> files;
  for (const std::string& file : listing.files) {
    const std::string name = lower_case(file);
    if (std::ranges::any_of(endings, [&](auto ending) { return name.ends_with(ending); }))
      files.push_back(file);
  }
  return files;
}

std::optional<ImportSource> open_tree(const std::shared_ptr<Tree>& tree,
                                      const ImportOptions& options) {
  const Place all{tree};
  if (tree->has("manifest.jsonl")) {  // As `extract` leaves it.
    if (auto source = open_manifest({tree, "manifest.jsonl"}, tree, options)) return source;
  }
  for (const auto open : {open_cifar, open_idx, open_numpy}) {
    if (auto source = open(all, options)) return source;
  }
  // Where there are no class folders, a table beside the images has the labels.
  const Tree::Listing top = tree->list("");
  const auto tables = files_ending_in(top, {".csv", ".tsv", ".jsonl"});
  if (tables.size() == 1 && top.folders.size() < 2) {
    if (auto source = open_manifest({tree, tables[0]}, tree, options)) return source;
  }
  return open_image_folders(all, options);
}

std::vector<fs::path> shards_in(const fs::path& folder, const Tree::Listing& listing) {
  auto names =
      files_ending_in(listing, {".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst"});
  std::ranges::sort(names, naturally_before);
  std::vector<fs::path> shards;
  shards.reserve(names.size());
  for (const std::string& name : names) shards.push_back(folder / name);
  return shards;
}

// The other kinds are not read from front to back.
ImportSource open_url(const fs::path& url, remote::Client& client, const ImportOptions& options) {
  std::vector<fs::path> shards = {url};
  if (client.is_folder(url)) {
    Tree::Listing listing;
    for (const fs::path& object : client.list(url)) {
      if (!is_litter(object.filename().native())) listing.files.push_back(object.filename());
    }
    shards = shards_in(url, listing);
  }
  if (shards.size() > 1 || (shards.size() == 1 && looks_like_webdataset(shards[0])))
    return open_webdataset(shards, options);
  throw FormatError(shown_name(url) +
                    ": there are no WebDataset shards here. Download any other source first.");
}

std::optional<ImportSource> open_folder(const fs::path& path, const ImportOptions& options,
                                        const fs::path& spool_folder) {
  const auto tree = folder_tree(path);
  if (auto source = open_tree(tree, options)) return source;
  const std::vector<fs::path> shards = shards_in(path, tree->list(""));
  if (shards.empty()) return std::nullopt;
  return shards.size() == 1 ? open_source(shards[0], options, spool_folder)
                            : open_webdataset(shards, options);
}

std::shared_ptr<Tree> open_root(const fs::path& root, const fs::path& spool_folder) {
  if (fs::is_directory(root)) return folder_tree(root);
  if (auto tree = archive_tree(root, spool_folder)) return tree;
  throw ArgumentError(root.string() + ": the root must be a folder, or a tar or zip archive");
}

std::optional<ImportSource> open_file(const fs::path& path, const ImportOptions& options,
                                      const fs::path& spool_folder) {
  const Place place{folder_tree(path.parent_path()), path.filename()};
  if (!options.root.empty()) {
    const auto root = open_root(options.root, spool_folder);
    const bool inside = !fs::exists(path) && root->has(path);
    if (auto source = open_manifest(inside ? Place{root, path} : place, root, options))
      return source;
  }
  if (!fs::is_regular_file(path) || looks_like_webdataset(path))
    return open_webdataset({path}, options);
  const Bytes start = open_stream(path)->read_up_to(kMagic.size());
  if (start.empty())
    throw FormatError(path.string() + ": the file is empty. Download or copy it again.");
  if (std::ranges::equal(start, bytes_of(kMagic)))
    throw FormatError(
        path.string() +
        ": it is a Headrace dataset already. `headrace extract` gives its files back.");
  if (const auto tree = archive_tree(path, spool_folder)) return open_tree(tree, options);
  for (const auto open : {open_idx, open_numpy, open_beton}) {
    if (auto source = open(place, options)) return source;
  }
  return open_manifest(place, place.tree, options);
}

}  // namespace

ImportSource open_source(const fs::path& path, const ImportOptions& options,
                         const fs::path& spool_folder) try {
  remote::Client client;
  const std::vector<fs::path> paths = client.expand(path);
  if (paths.size() > 1) return open_webdataset(paths, options);
  if (remote::is_url(paths[0])) return open_url(paths[0], client, options);
  auto source =
      (fs::is_directory(paths[0]) ? open_folder : open_file)(paths[0], options, spool_folder);
  if (source) return std::move(*source);
  throw FormatError(
      path.string() +
      ": this is no source that Headrace knows. It takes a folder or archive of images, "
      "a CSV, TSV or JSON Lines manifest with paths, WebDataset shards, NumPy and FFCV "
      "files, MNIST and CIFAR.");
} catch (const fs::filesystem_error& failure) {
  throw_file_error(failure.path1(), "read", failure.code().value());
}

std::vector<std::string> numbered_classes(int count) {
  std::vector<std::string> names(count);
  for (int i = 0; i < count; ++i) names[i] = std::to_string(i);
  return names;
}

}  // namespace headrace
