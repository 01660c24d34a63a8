#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>

#include "base/pixels.h"
#include "headrace/array.h"

namespace headrace {

inline constexpr std::size_t kHugePage = 2 << 20;

inline ByteSpan bytes_of_text(std::string_view text) {
  return {reinterpret_cast<const std::uint8_t*>(text.data()), text.size()};
}

inline std::string_view text_of(ByteSpan bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Throws a FileError such as "PATH: cannot open it: No such file or directory".
[[noreturn]] void throw_file_error(const std::filesystem::path& path, std::string_view action,
                                   int code);

// An open regular file. Every failure is a FileError that names it.
class File {
 public:
  static File open(const std::filesystem::path& path);

  // An empty file, locked against other writers until it is closed or the process dies.
  // With `keep_contents`, one that is there already is not emptied.
  static File create(const std::filesystem::path& path, bool keep_contents = false);

  // For reading and writing. Nothing if there is no such file, and it is not to `create` one.
  static std::optional<File> edit(const std::filesystem::path& path, bool create = false);

  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] std::uint64_t size() const;

  // Fills `to`. It is an error if the file ends first.
  void read(std::uint64_t offset, std::span<std::uint8_t> to) const;
  void write(std::uint64_t offset, ByteSpan bytes);
  void truncate(std::uint64_t size);

  // Whether `path` now names some other file. False if it names none.
  [[nodiscard]] bool is_replaced_at(const std::filesystem::path& path) const;

  // Hints about the page cache. Where the system takes none they do nothing, and all is cached.
  [[nodiscard]] bool is_cached(std::uint64_t offset) const;
  void will_need(std::uint64_t offset, std::uint64_t size) const;
  void drop_from_cache(std::uint64_t offset, std::uint64_t size) const;

  // The size and alignment of a page, and of a direct read.
  static constexpr std::size_t kBlock = 4096;
  static constexpr std::uint64_t whole_blocks(std::uint64_t bytes) {
    return (bytes + kBlock - 1) / kBlock * kBlock;
  }

  // Turns off the system's read-ahead. With `direct`, reads also go past the page cache, where the
  // file system can do that. `offset` and `to` of each read must then be aligned to kBlock.
  void bypass_cache(bool direct);
  [[nodiscard]] bool is_direct() const { return direct_; }

  // As read(), but only the first `needed` bytes of `to` must lie within the file.
  void read_blocks(std::uint64_t offset, std::span<std::uint8_t> to, std::size_t needed) const;

  // Syncs the file, gives it its final name in one step, and syncs that.
  void publish(const std::filesystem::path& path, bool overwrite);

 private:
  File(std::filesystem::path path, int flags);

  std::filesystem::path path_;
  int descriptor_;
  bool direct_ = false;
};

// A temporary folder that is removed with all that it holds.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// Throws FileError if `path` exists, unless it may be overwritten.
void check_replaceable(const std::filesystem::path& path, bool overwrite);

Bytes read_file(const std::filesystem::path& path, std::uint64_t max_bytes);

// The folder of the running executable.
std::filesystem::path program_folder();

}  // namespace headrace
