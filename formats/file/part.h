#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/atomic_bits.h"
#include "base/file.h"
#include "base/mapping.h"
#include "formats/file/layout.h"
#include "formats/file/piece_checksums.h"
#include "formats/source/source.h"

namespace headrace {

// Starts the message for a file of another format.
inline constexpr std::string_view kNotADataset = "this is not a Headrace dataset";

class Part;
class RemoteFile;

// A row, and where it lies in its file. Its `index` counts from the start of that file.
struct FileRow : Row {
  const Part* part = nullptr;
  const PieceChecksums* pieces = nullptr;  // Null if the file is remote, or has none.
  std::uint64_t group_number = 0;
  std::uint64_t group_offset = 0;

  void advance(std::uint64_t distance) {
    row += distance;
    index += static_cast<std::int64_t>(distance);
  }
};

// Throws a FormatError that says "`what` is damaged", and what to do.
[[noreturn]] void throw_damaged(std::string_view what);

// The same for a sample whose group fails its checksum.
[[noreturn]] void throw_damaged_group();

// One file of a dataset: its directory, and the only way to its bytes. Threads may share one.
class Part {
 public:
  // How the file will be read: through the page cache, at scattered places with no read-ahead by
  // the system, or in large blocks past the page cache.
  enum class Access : std::uint8_t { kCached, kScattered, kDirect };

  // Unless it `stays_open` it holds no descriptor, so that a dataset may have more files than a
  // process may open. The file's section of metadata goes to `metadata_json`.
  Part(const std::filesystem::path& path, bool stays_open, std::string& metadata_json);
  Part(const std::filesystem::path& url, std::unique_ptr<RemoteFile> remote,
       std::string& metadata_json);
  ~Part();

  // Of a URL, path() leaves out any secret, and absolute_path() is all of it.
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const std::filesystem::path& absolute_path() const { return absolute_path_; }
  [[nodiscard]] std::uint64_t file_size() const { return trailer_.file_size; }
  [[nodiscard]] std::int64_t size() const { return static_cast<std::int64_t>(trailer_.samples); }
  [[nodiscard]] std::uint64_t content_hash() const { return trailer_.content_hash; }
  [[nodiscard]] bool stays_open() const { return file_ != nullptr; }

  // Null for a local file.
  [[nodiscard]] const RemoteFile* remote() const { return remote_.get(); }

  // Requires 0 <= index < size(). It checks the entry of the sample's group.
  [[nodiscard]] FileRow find(std::int64_t index, const GroupLayout& layout) const;

  // The entry is not checked.
  [[nodiscard]] GroupEntry group(std::uint64_t number) const {
    return load<GroupEntry>(groups_.data() + number * sizeof(GroupEntry));
  }

  // Reads bytes from the file itself and never from the cache, and compares their checksum. A
  // remote file's may go to `buffer`, and are fetched again before they count as damaged.
  struct Checked {
    ByteSpan bytes;
    bool is_sound = false;
  };
  [[nodiscard]] Checked read_checked(std::uint64_t offset, std::uint64_t size,
                                     std::uint64_t expected_checksum, Bytes& buffer) const;

  // For reading a local file by ranges. Throws FileError if it must open the file anew, and finds
  // another.
  [[nodiscard]] std::shared_ptr<const File> open(Access access = Access::kCached) const;

  // Both throw FileError if the file has been cut short, overwritten or has failed to read since it
  // was opened. The second makes no system call, and does not notice a new file under the name.
  void check_unchanged() const;
  void check_mapping() const;

  // Checks all that opening leaves out: every checksum outside the groups, and that no byte lies
  // outside a checksum. The groups' contents are then all that is left to check.
  struct Directory {
    std::vector<GroupEntry> groups;
    std::unique_ptr<const PieceChecksums> pieces;  // None has passed yet. Null if there are none.
    Bytes pieces_buffer;
  };
  [[nodiscard]] Directory check_directory(const GroupLayout& layout) const;

 private:
  [[nodiscard]] ByteSpan read(std::uint64_t offset, std::uint64_t size, Bytes& buffer) const;
  [[nodiscard]] std::string read_directory(std::uint64_t size);
  void read_trailer_and_sections(std::uint64_t size);
  [[nodiscard]] std::vector<Section> sections() const;
  [[nodiscard]] std::uint64_t group_count() const { return groups_.size() / sizeof(GroupEntry); }
  [[nodiscard]] std::uint64_t search_groups(std::uint64_t index) const;
  [[nodiscard]] bool is_in_bounds(const GroupEntry& entry, const GroupLayout& layout) const;
  [[nodiscard]] bool has_our_trailer(const File& file) const;
  [[nodiscard]] bool is_our_file(const File& file) const;

  std::filesystem::path path_;
  std::filesystem::path absolute_path_;
  std::shared_ptr<const File> file_;
  std::optional<Mapping> mapping_;
  std::unique_ptr<RemoteFile> remote_;
  std::unique_ptr<const PieceChecksums> pieces_;
  Trailer trailer_;
  mutable AtomicBits checked_entries_;  // The groups whose entries have passed their checksums.

  // These lie in the mapping, in a remote file's tail, or in the buffers below.
  ByteSpan section_table_;
  ByteSpan groups_;
  Bytes section_table_buffer_;
  Bytes groups_buffer_;
};

}  // namespace headrace
