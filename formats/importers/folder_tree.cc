#include <dirent.h>

#include <algorithm>
#include <cerrno>

#include "base/file_status.h"
#include "formats/file/layout.h"
#include "formats/importers/tree.h"

namespace headrace {
namespace {

namespace fs = std::filesystem;

class FolderTree : public Tree {
 public:
  using Tree::Tree;

  [[nodiscard]] Listing list(const std::string& folder) const override {
    const fs::path place = path() / folder / ".";
    const std::unique_ptr<DIR, int (*)(DIR*)> stream(opendir(place.c_str()), closedir);
    if (!stream) throw_file_error(shown(folder), "list", errno);
    Listing listing;
    for (;;) {
      errno = 0;
      const dirent* entry = readdir(stream.get());  // NOLINT(concurrency-mt-unsafe)
      if (entry == nullptr) break;
      if (is_litter(entry->d_name)) continue;
      const bool is_folder = entry->d_type == DT_DIR ||
                             (entry->d_type != DT_REG && leads_to_folder(folder, entry->d_name));
      (is_folder ? listing.folders : listing.files).emplace_back(entry->d_name);
    }
    if (errno != 0) throw_file_error(shown(folder), "list", errno);
    std::ranges::sort(listing.files);
    std::ranges::sort(listing.folders);
    return listing;
  }

  [[nodiscard]] bool has(const std::string& file) const override {
    std::error_code ignored;
    return fs::is_regular_file(path() / file, ignored);
  }

  [[nodiscard]] bool needs_announcements() const override { return false; }

  [[nodiscard]] bool is_folder() const override { return true; }

  [[nodiscard]] std::uint64_t stamp(const std::string& file) const override {
    return stamp_of_file(path() / file);
  }

  [[nodiscard]] bool is_cached(const std::string& file) const override try {
    return File::open(path() / file).is_cached(0);
  } catch (const FileError&) {
    return true;  // Reading it will say what is wrong.
  }

  void prefetch(const std::string& file) const override try {
    const File opened = File::open(path() / file);
    opened.will_need(0, opened.size());
  } catch (const FileError&) {
    return;
  }

  Value value(const std::string& file) override { return FileContents{path() / file}; }

  Bytes read(const std::string& file) override {
    if (!has(file)) throw BadSample(shown(file) + ": there is no such file. Check the path.");
    return read_file(path() / file, kMaxValueBytes);
  }

  [[nodiscard]] std::unique_ptr<ByteStream> open(const std::string& file) const override {
    return open_stream(path() / file);
  }

 private:
  // A link to nothing counts as a file, so that it is named when it is read.
  [[nodiscard]] bool leads_to_folder(const std::string& folder, const char* name) const {
    const fs::path link = path() / folder / name;
    std::error_code error;
    if (!fs::is_directory(link, error)) return false;
    for (fs::path above = fs::path(folder).parent_path();; above = above.parent_path()) {
      if (fs::equivalent(link, path() / above / ".", error))
        throw FormatError(link.string() + ": this link leads back to a folder above it; remove it");
      if (!above.has_relative_path()) return true;
    }
  }
};

}  // namespace

std::uint64_t stamp_of_file(const fs::path& file) {
  const std::optional<FileStatus> status = status_at(file);
  return status ? checksum(bytes_of(status->version), status->inode) : 0;
}

std::shared_ptr<Tree> folder_tree(const fs::path& folder) {
  return std::make_shared<FolderTree>(folder);
}

}  // namespace headrace
