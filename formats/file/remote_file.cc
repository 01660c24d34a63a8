#include "formats/file/remote_file.h"

#include <algorithm>
#include <cerrno>

#include "formats/file/part.h"
#include "headrace/error.h"

namespace headrace {
namespace {

// It holds the directory of a file of a gigabyte or so.
constexpr std::int64_t kTailBytes = 32 << 10;

// A server that ignores ranges sends the whole file for each group.
constexpr std::uint64_t kMaxBytesWithoutRanges = 16 << 20;

constexpr remote::Cache::Stamp kDamaged = -1;

}  // namespace

void RemoteFile::open() {
  remote::Request request = request_;
  request.offset = -kTailBytes;
  std::optional<remote::Download> reply(request);
  if (reply->object_size() == 0U) {  // Some servers refuse a tail that is longer than the object.
    request.offset = 0;
    reply.emplace(request);
  }
  const std::optional<std::uint64_t> size = reply->object_size();
  if (!size || (request.offset == 0 && *size > kTailBytes) ||
      (!reply->serves_ranges() && *size > kMaxBytesWithoutRanges)) {
    throw FileError(request_.name +
                        ": the server does not send ranges of a file. Use one that does, or "
                        "download the file.",
                    ENOTSUP);
  }
  size_ = *size;
  request_.version = reply->version();
  tail_.resize(std::min<std::uint64_t>(size_, kTailBytes));
  store_->fetched_bytes += reply->read(tail_);
}

void RemoteFile::download(std::uint64_t offset, std::span<std::uint8_t> to) const {
  if (to.empty()) return;
  remote::Request request = request_;
  request.offset = static_cast<std::int64_t>(offset);
  request.length = std::ssize(to);
  remote::Download reply(request);
  if (reply.object_size().value_or(size_) != size_ || reply.read(to) != to.size())
    remote::throw_changed(request_.name);
  store_->fetched_bytes += to.size();
}

ByteSpan RemoteFile::read(std::uint64_t offset, std::uint64_t size, Bytes& room) const {
  if (size_ - offset <= tail_.size()) return ByteSpan(tail_).last(size_ - offset).first(size);
  room.resize(size + kPixelSlack);
  download(offset, std::span(room).first(size));
  return ByteSpan(room).first(size);
}

// Not every server gives an object a version that changes with it.
bool RemoteFile::ends_alike() const {
  std::array<std::uint8_t, sizeof(Trailer)> end{};
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    download(size_ - end.size(), end);
    if (std::ranges::equal(end, ByteSpan(tail_).last(end.size()))) return true;
  }
  return false;
}

void RemoteFile::load(std::size_t number, const GroupEntry& group, std::uint8_t* to,
                      bool read_soon) const {
  const std::span bytes(to, group.size);
  const auto is_sound = [&] { return checksum(bytes) == group.contents; };
  const auto fetch = [&] {
    for (int attempt = 0; attempt < kAttempts && stamps_[number] != kDamaged; ++attempt) {
      download(group.offset, bytes);
      if (is_sound()) return;
    }
    if (stamps_[number] != kDamaged && !ends_alike()) remote::throw_changed(request_.name);
    stamps_[number] = kDamaged;
    damaged("its group fails its checksum, so it");
  };
  stamps_[number] =
      store_->cache.load({group.contents, group.size}, to, read_soon, is_sound, fetch);
}

std::optional<File> RemoteFile::cached(std::size_t number, const GroupEntry& group) const {
  return store_->cache.open({group.contents, group.size}, stamps_[number]);
}

}  // namespace headrace
