#include "base/file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>
#ifdef __APPLE__
#include <mach-o/dyld.h>
#endif

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "base/file_status.h"
#include "headrace/error.h"

namespace headrace {
namespace {

const char* advice_for(int code) {
  if (code == ENOSPC || code == EDQUOT) return ". Free some space, or write elsewhere.";
  if (code == ENOENT) return ". Check the path.";
  return "";
}

// Not every file system can sync a folder, so a failure is ignored.
void sync_folder(const std::filesystem::path& folder) {
  const int descriptor = ::open(folder.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

}  // namespace

void throw_file_error(const std::filesystem::path& path, std::string_view action, int code) {
  throw FileError(fmt::format("{}: cannot {} it: {}{}", path.string(), action,
                              std::generic_category().message(code), advice_for(code)),
                  code);
}

// O_NONBLOCK, so that a named pipe is refused below and not waited for.
File::File(std::filesystem::path path, int flags)
    : path_(std::move(path)),
      descriptor_(::open(path_.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666)) {
  if (descriptor_ < 0) throw_file_error(path_, (flags & O_CREAT) != 0 ? "create" : "open", errno);
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)),
      descriptor_(std::exchange(other.descriptor_, -1)),
      direct_(other.direct_) {}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

File File::open(const std::filesystem::path& path) {
  File file(path, O_RDONLY);
  const auto mode = status_of(file).mode;
  if (S_ISDIR(mode)) throw_file_error(path, "read", EISDIR);
  if (!S_ISREG(mode)) throw FileError(path.string() + ": it is not a regular file", EINVAL);
  return file;
}

File File::create(const std::filesystem::path& path, bool keep_contents) {
  File file(path, O_RDWR | O_CREAT | O_NOFOLLOW);
  // Some network file systems have no locks, so only a lock that another holds counts.
  const bool is_locked = flock(file.descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  // A writer that held the lock until just now has renamed the file, which must be left alone.
  const std::optional<FileStatus> named = status_at(path);
  const bool was_renamed = !named || named->inode != status_of(file).inode;
  if (is_locked || was_renamed) {
    throw FileError(path.string() + ": another writer is making this file; wait for it to end",
                    EBUSY);
  }
  if (!keep_contents) file.truncate(0);
  return file;
}

std::optional<File> File::edit(const std::filesystem::path& path, bool create) try {
  return File(path, O_RDWR | O_NOFOLLOW | (create ? O_CREAT : 0));
} catch (const FileError& error) {
  if (create || error.code() != ENOENT) throw;
  return std::nullopt;
}

std::uint64_t File::size() const { return status_of(*this).version.size; }

void File::read(std::uint64_t offset, std::span<std::uint8_t> to) const {
  read_blocks(offset, to, to.size());
}

void File::read_blocks(std::uint64_t offset, std::span<std::uint8_t> to, std::size_t needed) const {
  const std::size_t spare = to.size() - needed;
  while (to.size() > spare) {
    const ssize_t count = pread(descriptor_, to.data(), to.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw_file_error(path_, "read", errno);
    if (count == 0) throw FileError(path_.string() + ": the file was cut short while in use", EIO);
    to = to.subspan(count);
    offset += count;
  }
}

void File::write(std::uint64_t offset, ByteSpan bytes) {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(descriptor_, bytes.data() + done, bytes.size() - done,
                                 static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw_file_error(path_, "write", errno);
    done += count;
  }
#ifdef __linux__
  // Start the disk now, or the final sync would wait for all of it. A small write is left to the
  // system, since the next may go to the same page.
  if (bytes.size() < 16 * kBlock) return;
  sync_file_range(descriptor_, static_cast<off_t>(offset), std::ssize(bytes),
                  SYNC_FILE_RANGE_WRITE);
#endif
}

void File::truncate(std::uint64_t size) {
  if (ftruncate(descriptor_, static_cast<off_t>(size)) != 0)
    throw_file_error(path_, "write", errno);
}

bool File::is_replaced_at(const std::filesystem::path& path) const {
  const std::optional<FileStatus> named = status_at(path);
  return named && named->inode != status_of(*this).inode;
}

#ifdef __linux__
bool File::is_cached(std::uint64_t offset) const {
  char byte = 0;
  const iovec one{&byte, 1};
  return preadv2(descriptor_, &one, 1, static_cast<off_t>(offset), RWF_NOWAIT) == 1;
}

void File::will_need(std::uint64_t offset, std::uint64_t size) const {
  constexpr std::uint64_t kStep = 128 << 10;  // The kernel cuts a longer request short.
  for (std::uint64_t done = 0; done < size; done += kStep) {
    posix_fadvise(descriptor_, static_cast<off_t>(offset + done),
                  static_cast<off_t>(std::min(kStep, size - done)), POSIX_FADV_WILLNEED);
  }
}

void File::drop_from_cache(std::uint64_t offset, std::uint64_t size) const {
  // Only whole pages are dropped.
  const std::uint64_t begin = offset / kBlock * kBlock;
  const std::uint64_t end = whole_blocks(offset + size);
  posix_fadvise(descriptor_, static_cast<off_t>(begin), static_cast<off_t>(end - begin),
                POSIX_FADV_DONTNEED);
}

void File::bypass_cache(bool direct) {
  posix_fadvise(descriptor_, 0, 0, POSIX_FADV_RANDOM);
  if (!direct || fcntl(descriptor_, F_SETFL, O_DIRECT) != 0) return;
  // Some file systems take the flag, and then refuse the reads.
  alignas(kBlock) char block[kBlock];
  direct_ = pread(descriptor_, block, kBlock, 0) >= 0;
  if (!direct_) fcntl(descriptor_, F_SETFL, 0);
}
#else
bool File::is_cached(std::uint64_t) const { return true; }
void File::will_need(std::uint64_t, std::uint64_t) const {}
void File::drop_from_cache(std::uint64_t, std::uint64_t) const {}
void File::bypass_cache(bool) {}
#endif

void File::publish(const std::filesystem::path& path, bool overwrite) {
  if (fsync(descriptor_) != 0) throw_file_error(path_, "write", errno);
  if (!overwrite && std::filesystem::exists(path)) throw_file_error(path, "create", EEXIST);
  if (rename(path_.c_str(), path.c_str()) != 0) throw_file_error(path, "create", errno);
  path_ = path;
  sync_folder(std::filesystem::absolute(path).parent_path());
}

ScratchFolder::ScratchFolder() {
  std::string name = std::filesystem::temp_directory_path() / "headrace-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw_file_error(name, "create", errno);
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void check_replaceable(const std::filesystem::path& path, bool overwrite) {
  std::error_code ignored;
  if (overwrite || !std::filesystem::exists(path, ignored)) return;
  throw FileError(
      path.string() +
          ": it exists already. Choose another name, or replace it with --force (overwrite).",
      EEXIST);
}

Bytes read_file(const std::filesystem::path& path, std::uint64_t max_bytes) {
  const File file = File::open(path);
  const FileStatus::Version before = status_of(file).version;
  const std::uint64_t size = before.size;
  if (size > max_bytes) {
    throw FileError(
        fmt::format("{}: it has {} bytes, and the limit is {}", path.string(), size, max_bytes),
        EFBIG);
  }
  Bytes bytes(size);
  file.read(0, bytes);
  // Half of one version and half of the next might still decode.
  const FileStatus::Version after = status_of(file).version;
  if (after.size != before.size || after.modified_at.tv_sec != before.modified_at.tv_sec ||
      after.modified_at.tv_nsec != before.modified_at.tv_nsec) {
    throw FileError(path.string() + ": it changed while it was being read; try again", EAGAIN);
  }
  return bytes;
}

std::filesystem::path program_folder() {
#ifdef __APPLE__
  char path[4096];
  std::uint32_t size = sizeof path;
  _NSGetExecutablePath(path, &size);
#else
  const char* path = "/proc/self/exe";
#endif
  return std::filesystem::canonical(path).parent_path();
}

}  // namespace headrace
