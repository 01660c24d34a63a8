#include "formats/remote/object.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <optional>
#include <utility>

#include "headrace/error.h"

namespace headrace::remote {

Object::Object(Request request, std::int64_t probe_size, std::uint64_t max_bytes_without_ranges)
    : request_(std::move(request)) {
  if (request_.name.empty()) request_.name = without_secrets(request_.url);
  Request probe = request_;
  (probe_size < 0 ? probe.offset : probe.length) = probe_size;
  std::optional<Download> reply(probe);
  std::uint64_t max_size = UINT64_MAX;
  // Some servers refuse a tail that is longer than the object, and say that the object is empty.
  if (probe_size < 0 && reply->object_size() == 0U) {
    reply.emplace(request_);
    max_size = -probe_size;
  }
  if (!reply->serves_ranges()) max_size = std::min(max_size, max_bytes_without_ranges);
  const std::optional<std::uint64_t> size = reply->object_size();
  if (!size || *size > max_size) {
    throw FileError(
        name() +
            ": the server does not send ranges of a file. Use one that does, or download the file.",
        ENOTSUP);
  }
  size_ = *size;
  request_.version = reply->version();
  probed_.resize(std::min<std::uint64_t>(size_, std::abs(probe_size)));
  read_next(*reply, probed_);
}

void Object::read(std::uint64_t offset, std::span<std::uint8_t> to) const {
  if (!to.empty()) read_next(*start_range(offset, to.size()), to);
}

std::unique_ptr<Download> Object::start_range(std::uint64_t offset, std::uint64_t size) const {
  Request request = request_;
  request.offset = static_cast<std::int64_t>(offset);
  request.length = static_cast<std::int64_t>(size);
  auto range = std::make_unique<Download>(std::move(request));
  if (range->object_size().value_or(size_) != size_) throw_changed(name());
  return range;
}

void Object::read_next(Download& range, std::span<std::uint8_t> to) const {
  if (range.read(to) != to.size()) throw_changed(name());
}

}  // namespace headrace::remote
