#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "formats/remote/http.h"

namespace headrace::remote {

// An object that is read in ranges. They all belong to the version that it had when it was opened:
// if it has changed since, a read throws FileError. Threads may share one.
class Object {
 public:
  // A server that ignores ranges sends the whole object for each of them.
  static constexpr std::uint64_t kMaxBytesWithoutRanges = 16 << 20;

  // Fetches up to `probe_size` bytes from the object's start or, if that is negative, from its end.
  // Throws if the server ignores ranges and the object is larger than `max_bytes_without_ranges`.
  Object(Request request, std::int64_t probe_size,
         std::uint64_t max_bytes_without_ranges = kMaxBytesWithoutRanges);

  // Its URL, with no secret.
  [[nodiscard]] const std::string& name() const { return request_.name; }
  [[nodiscard]] std::uint64_t size() const { return size_; }

  // Its ETag, or else its date, or else empty.
  [[nodiscard]] const std::string& version() const { return request_.version; }

  // The bytes that opening it has fetched.
  [[nodiscard]] std::span<const std::uint8_t> probed() const { return probed_; }

  // Fills `to` with one request.
  void read(std::uint64_t offset, std::span<std::uint8_t> to) const;

  // One request, for a range that read_next() then takes piece by piece.
  [[nodiscard]] std::unique_ptr<Download> start_range(std::uint64_t offset,
                                                      std::uint64_t size) const;
  void read_next(Download& range, std::span<std::uint8_t> to) const;

 private:
  Request request_;
  std::uint64_t size_ = 0;
  std::vector<std::uint8_t> probed_;
};

}  // namespace headrace::remote
