#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "base/pixels.h"
#include "formats/file/remote_file.h"
#include "formats/remote/http.h"
#include "formats/source/blocking_reader.h"

namespace headrace {

struct HeldBytes {
  ByteSpan bytes;
  std::shared_ptr<const void> memory;
};

// What becomes of bytes that come over a network.
enum class Caching : std::uint8_t {
  kNone,
  kKeepForLater,  // They go into the disk cache, past the page cache.
  kKeep,
};

struct ReadOptions {
  Caching caching = Caching::kKeep;

  // As in Source::GroupRead.
  std::function<std::shared_ptr<void>(std::size_t bytes)> allocate = allocate_blocks;
};

// One version of a local file or of an object behind a URL. It holds no descriptor, since a dataset
// may have thousands of files. Threads share it. Every failure is a FileError that names the file.
class FileBytes {
 public:
  static std::unique_ptr<FileBytes> open(const std::filesystem::path& path);
  static std::unique_ptr<FileBytes> open(remote::Request request,
                                         std::shared_ptr<RemoteStore> store);
  // For a table in memory, which has a name and no bytes.
  static std::unique_ptr<FileBytes> none(std::string shown);
  virtual ~FileBytes() = default;

  [[nodiscard]] const std::string& shown() const { return shown_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] virtual bool is_remote() const = 0;

  // Tells this version from any other. 0: a server gives no version, so nothing may be cached.
  [[nodiscard]] std::uint64_t stamp() const { return stamp_; }

  // Some servers' version is only a date. So a checksum of the file's own description of itself
  // becomes part of the stamp. Call it before threads share this.
  virtual void add_to_stamp(std::uint64_t /*description_hash*/) {}

  // The range must lie within the file. It throws rather than give bytes of another version.
  [[nodiscard]] virtual HeldBytes read(std::uint64_t offset, std::uint64_t size,
                                       const ReadOptions& options = {}) const = 0;

  // The same with no copy, where that can be had. Call check_unchanged() after using the bytes.
  [[nodiscard]] virtual HeldBytes map(std::uint64_t offset, std::uint64_t size) const {
    return read(offset, size);
  }

  // It never waits for a network.
  virtual void check_unchanged() const {}

 protected:
  explicit FileBytes(std::string shown) : shown_(std::move(shown)) {}

  std::string shown_;
  std::uint64_t size_ = 0;
  std::uint64_t stamp_ = 0;
};

}  // namespace headrace
