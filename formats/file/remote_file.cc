#include "formats/file/remote_file.h"

#include <algorithm>
#include <array>

#include "formats/file/part.h"
#include "headrace/error.h"

namespace headrace {
namespace {

// A tail of this size holds the directory of a file of a gigabyte or so.
constexpr std::int64_t kTailBytes = 32 << 10;

// The stamp of a group that is damaged in the object itself, and so is not fetched again.
constexpr remote::Cache::Stamp kDamaged = -1;

}  // namespace

void RemoteFile::open() {
  object_.emplace(request_, -kTailBytes);
  store_->fetched_bytes += object_->probed().size();
}

void RemoteFile::download(std::uint64_t offset, std::span<std::uint8_t> to) const {
  object_->read(offset, to);
  store_->fetched_bytes += to.size();
}

ByteSpan RemoteFile::read(std::uint64_t offset, std::uint64_t size, Bytes& buffer) const {
  const ByteSpan tail = object_->probed();
  const std::uint64_t tail_offset = object_->size() - tail.size();
  if (offset >= tail_offset) return tail.subspan(offset - tail_offset, size);
  buffer.resize(size + kPixelSlack);
  const std::span bytes = std::span(buffer).first(size);
  download(offset, bytes);
  return bytes;
}

// Not every server gives an object a version that changes with it.
bool RemoteFile::has_same_trailer() const {
  std::array<std::uint8_t, sizeof(Trailer)> end{};
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    download(size() - end.size(), end);
    if (std::ranges::equal(end, object_->probed().last(end.size()))) return true;
  }
  return false;
}

void RemoteFile::download_group(std::size_t number, const GroupEntry& group,
                                std::span<std::uint8_t> to) const {
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    if (stamps_[number] == kDamaged) throw_damaged_group();
    download(group.offset, to);
    if (checksum(to) == group.checksum) return;
  }
  if (!has_same_trailer()) remote::throw_changed(request_.name);
  stamps_[number] = kDamaged;
  throw_damaged_group();
}

void RemoteFile::load(std::size_t number, const GroupEntry& group, std::uint8_t* to,
                      bool read_soon) const {
  const std::span bytes(to, group.size);
  const auto is_sound = [&] { return checksum(bytes) == group.checksum; };
  const auto fetch = [&] { download_group(number, group, bytes); };
  const remote::Cache::Block block{group.checksum, group.size};
  stamps_[number] = store_->cache.load(block, to, read_soon, is_sound, fetch);
}

std::optional<File> RemoteFile::cached(std::size_t number, const GroupEntry& group) const {
  return store_->cache.open({group.checksum, group.size}, stamps_[number]);
}

}  // namespace headrace
