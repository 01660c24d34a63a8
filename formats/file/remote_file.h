#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "formats/file/layout.h"
#include "formats/remote/cache.h"
#include "formats/remote/http.h"

namespace headrace {

// What the remote files of one dataset share.
struct RemoteStore {
  remote::Cache cache;
  std::atomic<std::uint64_t> fetched_bytes = 0;
};

// A dataset file behind a URL. Its groups come whole and through the cache, since only a whole
// group has a checksum for every byte. Once it is open, threads may share one.
class RemoteFile {
 public:
  // Bytes that fail a check this often were not damaged on the way.
  static constexpr int kAttempts = 8;

  RemoteFile(remote::Request request, std::shared_ptr<RemoteStore> store)
      : request_(std::move(request)), store_(std::move(store)) {}

  // The two steps of opening. The first fetches the tail, and fixes the object's version.
  void open();
  void expect_groups(std::size_t count) { stamps_ = std::vector<Stamp>(count); }

  [[nodiscard]] std::uint64_t size() const { return size_; }

  // As the server has them, unchecked. Unless they lie in the tail, they are fetched into `room`.
  [[nodiscard]] ByteSpan read(std::uint64_t offset, std::uint64_t size, Bytes& room) const;

  // The group's checked bytes, into room_for() bytes. Throws FormatError if the object's are wrong.
  void load(std::size_t number, const GroupEntry& group, std::uint8_t* to, bool read_soon) const;
  static std::uint64_t room_for(const GroupEntry& group) {
    return remote::Cache::padded(group.size) + kPixelSlack;
  }

  // A file of the group's bytes, if load() has checked it and it has not changed since.
  [[nodiscard]] std::optional<File> cached(std::size_t number, const GroupEntry& group) const;

 private:
  using Stamp = std::atomic<remote::Cache::Stamp>;

  void download(std::uint64_t offset, std::span<std::uint8_t> to) const;
  [[nodiscard]] bool ends_alike() const;

  remote::Request request_;
  std::shared_ptr<RemoteStore> store_;
  std::uint64_t size_ = 0;
  Bytes tail_;
  mutable std::vector<Stamp> stamps_;
};

}  // namespace headrace
