#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "base/pixels.h"
#include "headrace/array.h"

namespace headrace {

inline constexpr std::size_t kHugePage = 2 << 20;

// Throws a FileError such as "PATH: cannot open it: No such file or directory".
[[noreturn]] void throw_file_error(const std::filesystem::path& path, std::string_view action,
                                   int code);

// An open regular file. Every failure is a FileError that names it.
class File {
 public:
  static File open(const std::filesystem::path& path);

  // An empty file, locked against other writers until it is closed or the process dies.
  static File create(const std::filesystem::path& path);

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

  // Syncs the file, gives it its final name in one step, and syncs that.
  void publish(const std::filesystem::path& path, bool overwrite);

 private:
  File(std::filesystem::path path, int flags);

  std::filesystem::path path_;
  int descriptor_;
};

Bytes read_file(const std::filesystem::path& path, std::uint64_t max_bytes);

// The folder of the running executable.
std::filesystem::path program_folder();

// A whole file, mapped for reading.
class Mapping {
 public:
  explicit Mapping(const File& file);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  [[nodiscard]] ByteSpan bytes() const { return bytes_; }

 private:
  ByteSpan bytes_;
};

}  // namespace headrace
