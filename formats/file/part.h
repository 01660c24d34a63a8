#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include "base/file.h"
#include "base/mapping.h"
#include "formats/file/layout.h"
#include "formats/file/metadata.h"

namespace headrace {

class Part;
class RemoteFile;

// Where one sample lies.
struct Row {
  std::int64_t index = 0;               // Within its part.
  const std::uint8_t* group = nullptr;  // In a mapping or a copy. Null until fetched, if remote.
  std::uint64_t group_size = 0;
  std::uint64_t rows = 0;
  std::uint64_t row = 0;
  const Part* part = nullptr;
  std::uint64_t group_offset = 0;  // In the part's file.
};

[[noreturn]] void damaged(std::string_view what);

constexpr bool fits(std::uint64_t offset, std::uint64_t size, std::uint64_t limit) {
  return offset <= limit && size <= limit - offset;
}

// One file of a dataset: its directory, and the only way to its bytes. Immutable.
class Part {
 public:
  enum class Access : std::uint8_t { kCached, kScattered, kDirect };

  // Unless it `stays_open` it holds no descriptor, so that a dataset may have more files than a
  // process may open. The file's metadata goes to `metadata`.
  Part(const std::filesystem::path& path, bool stays_open, Metadata& metadata);
  Part(const std::filesystem::path& url, std::unique_ptr<RemoteFile> remote, Metadata& metadata);
  ~Part();

  // Of a URL, the first leaves out any secret, and the second is all of it.
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const std::filesystem::path& absolute_path() const { return absolute_path_; }
  [[nodiscard]] std::uint64_t file_size() const { return trailer_.file_size; }
  [[nodiscard]] std::int64_t size() const { return static_cast<std::int64_t>(trailer_.samples); }
  [[nodiscard]] std::uint64_t content_hash() const { return trailer_.content_hash; }
  [[nodiscard]] bool stays_open() const { return file_ != nullptr; }

  // Requires 0 <= index < size().
  [[nodiscard]] Row find(std::int64_t index, const GroupLayout& layout) const;

  // Null for a local file.
  [[nodiscard]] const RemoteFile* remote() const { return remote_.get(); }

  // Which group holds the sample. Its entry is not checked.
  [[nodiscard]] std::uint64_t group_number(std::int64_t index) const;
  [[nodiscard]] GroupEntry group(std::uint64_t number) const {
    return load<GroupEntry>(groups_.data() + number * sizeof(GroupEntry));
  }

  // Bytes within the file and never from the cache, and whether they have this checksum. A remote
  // file's may go to `room`, and are fetched again before the answer is no.
  struct Checked {
    ByteSpan bytes;
    bool is_sound = false;
  };
  [[nodiscard]] Checked read_checked(std::uint64_t offset, std::uint64_t size,
                                     std::uint64_t contents, Bytes& room) const;

  // For reading a local file by ranges. Throws FileError if it must open the file anew, and finds
  // another.
  [[nodiscard]] std::shared_ptr<const File> open(Access access = Access::kCached) const;

  // Both throw FileError if the file has been cut short, overwritten or has failed to read since it
  // was opened. The second makes no system call, and does not notice a new file under the name.
  void check_unchanged() const;
  void check_mapping() const;

  // Checks all that opening leaves out: every checksum outside the groups, and that no byte lies
  // outside one. Returns the groups, whose contents are then all that is left to check.
  [[nodiscard]] std::vector<GroupEntry> check_directory(const GroupLayout& layout) const;

 private:
  [[nodiscard]] ByteSpan read(std::uint64_t offset, std::uint64_t size, Bytes& room) const;
  Metadata read_directory(std::uint64_t size);
  [[nodiscard]] bool ends_alike(const File& file) const;
  [[nodiscard]] bool is_sound(const GroupEntry& entry, const GroupLayout& layout) const;

  std::filesystem::path path_;
  std::filesystem::path absolute_path_;
  std::shared_ptr<const File> file_;
  std::optional<Mapping> mapping_;
  std::unique_ptr<RemoteFile> remote_;
  Trailer trailer_;
  ByteSpan sections_;
  ByteSpan groups_;
  Bytes fetched_sections_;
  Bytes fetched_groups_;
};

}  // namespace headrace
