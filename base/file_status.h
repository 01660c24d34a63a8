#pragma once

#include <cstdint>
#include <ctime>
#include <filesystem>
#include <optional>

#include "base/file.h"

namespace headrace {

// What stat() says of a file, under the same names on every system.
struct FileStatus {
  // Changes whenever the file does. Programs can set the time of modification back, but not that
  // of the last change.
  struct Version {
    std::uint64_t size = 0;
    timespec modified_at{};
    timespec changed_at{};
  };

  Version version;
  timespec accessed_at{};
  std::uint64_t inode = 0;
  std::uint64_t links = 0;
  std::uint32_t mode = 0;
};

// Throws FileError.
[[nodiscard]] FileStatus status_of(const File& file);

// Nothing if the system refuses, and errno then says why.
[[nodiscard]] std::optional<FileStatus> status_at(const std::filesystem::path& path,
                                                  bool follow_link = true);

}  // namespace headrace
