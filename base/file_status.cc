#include "base/file_status.h"

#include <sys/stat.h>

#include <cerrno>

namespace headrace {
namespace {

FileStatus portable_status(const struct stat& status) {
  FileStatus facts{.inode = status.st_ino, .links = status.st_nlink, .mode = status.st_mode};
  const auto size = static_cast<std::uint64_t>(status.st_size);
#ifdef __APPLE__
  facts.version = {size, status.st_mtimespec, status.st_ctimespec};
  facts.accessed_at = status.st_atimespec;
#else
  facts.version = {size, status.st_mtim, status.st_ctim};
  facts.accessed_at = status.st_atim;
#endif
  return facts;
}

}  // namespace

FileStatus status_of(const File& file) {
  struct stat status{};
  if (fstat(file.descriptor(), &status) != 0) throw_file_error(file.path(), "read", errno);
  return portable_status(status);
}

std::optional<FileStatus> status_at(const std::filesystem::path& path, bool follow_link) {
  struct stat status{};
  const int result = follow_link ? stat(path.c_str(), &status) : lstat(path.c_str(), &status);
  if (result != 0) return std::nullopt;
  return portable_status(status);
}

}  // namespace headrace
