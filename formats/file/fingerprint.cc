#include "formats/file/fingerprint.h"

#include <bit>
#include <string>
#include <variant>

#include "base/file_status.h"
#include "formats/file/layout.h"

namespace headrace {

void InputFingerprint::add_text(std::string_view text) {
  hash_ = checksum(bytes_of_text(text), hash_);
}

std::uint64_t InputFingerprint::add_value(const Value& value) {
  const auto add = [&](ByteSpan bytes) {
    hash_ = checksum(bytes, hash_ + value.index());
    return bytes.size();
  };
  if (const auto* integer = std::get_if<std::int64_t>(&value)) return add(bytes_of(*integer));
  if (const auto* real = std::get_if<double>(&value))
    return add(bytes_of(std::bit_cast<std::uint64_t>(*real)));
  if (const auto* text = std::get_if<std::string>(&value)) return add(bytes_of_text(*text));
  if (const auto* blob = std::get_if<Bytes>(&value)) return add(*blob);
  if (const auto* array = std::get_if<Array>(&value)) {
    for (const std::int64_t extent : array->shape()) add(bytes_of(extent));
    return add(array->as<const std::uint8_t>());
  }

  const std::filesystem::path& path = std::get<FileContents>(value).path;
  // The worker that reads the file reports a failure.
  const FileStatus status = status_at(path).value_or(FileStatus());
  add(bytes_of_text(path.native()));
  add(bytes_of(status.version.size));
  add(bytes_of(status.mode));
  add(bytes_of(status.version.modified_at));
  return status.version.size;
}

}  // namespace headrace
