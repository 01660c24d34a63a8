#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "base/file.h"

namespace headrace {

// Bytes that are read from front to back.
class ByteStream {
 public:
  virtual ~ByteStream() = default;

  // Fills `to`, unless the stream ends first. Returns the count.
  virtual std::size_t read(std::span<std::uint8_t> to) = 0;

  // The size of the whole stream, or 0 if it is not known.
  [[nodiscard]] virtual std::uint64_t size() const { return 0; }

  // False if this stream cannot seek.
  virtual bool seek(std::uint64_t /*offset*/) { return false; }

  // Memory grows only as bytes arrive, so `max_bytes` may be a size that a header merely claims.
  Bytes read_up_to(std::uint64_t max_bytes);
  void skip(std::uint64_t count);
};

// Every archive and shard is opened here. Throws FileError.
std::unique_ptr<ByteStream> open_stream(const std::filesystem::path& path);

// How messages name what open_stream() opens.
std::string shown_name(const std::filesystem::path& path);

std::unique_ptr<ByteStream> open_range(std::shared_ptr<const File> file, std::uint64_t offset,
                                       std::uint64_t size);

// Fills `to` with the bytes at `offset`, or throws.
using RangeReader = std::function<void(std::uint64_t offset, std::span<std::uint8_t> to)>;

// Small reads are served from a buffer of `buffer_bytes`.
std::unique_ptr<ByteStream> open_range(RangeReader read, std::uint64_t offset, std::uint64_t size,
                                       std::size_t buffer_bytes = 64 << 10);

std::unique_ptr<ByteStream> open_bytes(Bytes bytes);

// What `stream` holds, decompressed if it is gzip. Damage is a FormatError that starts with `name`.
// libarchive could do this too, but it does not compare the checksum.
std::unique_ptr<ByteStream> gunzipped(std::unique_ptr<ByteStream> stream, std::string name);

}  // namespace headrace
