#include "formats/file/part.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>

#include "base/context.h"
#include "formats/file/remote_file.h"
#include "formats/remote/client.h"
#include "headrace/error.h"

namespace headrace {
namespace {

constexpr std::uint64_t kMaxRows = 1 << 20;  // So that no offset within a group can overflow.

[[noreturn]] void replaced(const std::filesystem::path& path) {
  throw FileError(path.string() + ": the file was replaced while in use; open it again", ESTALE);
}

void check_header(ByteSpan file) {
  if (file.empty()) throw FormatError("the file is empty. Make a dataset with `headrace write`.");
  if (!text_of(file).starts_with(
          std::string_view(kMagic.data(), std::min(file.size(), kMagic.size())))) {
    throw FormatError("this is not a Headrace dataset. Convert it with `headrace write`.");
  }
  if (file.size() < sizeof(Header)) return;  // It has no trailer either.
  const auto header = load<Header>(file.data());
  if (header.check != own_checksum(header)) damaged("its header");
  if (header.version != kFormatVersion || header.required_features != 0) {
    throw FormatError(
        fmt::format("it has format version {} with features {:#x}, and this Headrace reads version "
                    "{}. Upgrade Headrace.",
                    header.version, header.required_features, kFormatVersion));
  }
}

// `end` is the trailer's bytes, or none if the file has no room for one.
Trailer read_trailer(ByteSpan end, std::uint64_t size) {
  const Trailer trailer = end.empty() ? Trailer{} : load<Trailer>(end.data());
  if (end.empty() || trailer.magic != kMagic) {
    throw FormatError(fmt::format(
        "it ends at byte {} with no directory, so it looks cut short. Copy or write it again.",
        size));
  }
  if (trailer.check != own_checksum(trailer) || trailer.file_size != size ||
      trailer.samples > size || trailer.sections > (size - sizeof(Trailer)) / sizeof(Section)) {
    damaged("its directory");
  }
  return trailer;
}

}  // namespace

void damaged(std::string_view what) {
  throw FormatError(fmt::format("{} is damaged. Copy or write the file again.", what));
}

Part::Part(const std::filesystem::path& path, bool stays_open, Metadata& metadata)
    : path_(path),
      file_(std::make_shared<File>(File::open(path))),
      mapping_(std::in_place, *file_) {
  absolute_path_ = std::filesystem::absolute(path);
  metadata = read_directory(mapping_->bytes().size());
  if (!stays_open) file_ = nullptr;
}

Part::Part(const std::filesystem::path& url, std::unique_ptr<RemoteFile> remote, Metadata& metadata)
    : path_(remote::shown(url)), absolute_path_(url), remote_(std::move(remote)) {
  for (int attempt = 1;; ++attempt) {
    try {
      remote_->open();
      groups_ = {};
      metadata = read_directory(remote_->size());
      break;
    } catch (const FormatError&) {
      if (attempt == RemoteFile::kAttempts) throw;
    }
  }
  remote_->expect_groups(groups_.size() / sizeof(GroupEntry));
}

Part::~Part() = default;

ByteSpan Part::read(std::uint64_t offset, std::uint64_t size, Bytes& room) const {
  return remote_ ? remote_->read(offset, size, room) : mapping_->bytes().subspan(offset, size);
}

Part::Checked Part::read_checked(std::uint64_t offset, std::uint64_t size, std::uint64_t contents,
                                 Bytes& room) const {
  for (int attempt = 1;; ++attempt) {
    const ByteSpan bytes = read(offset, size, room);
    const bool sound = checksum(bytes) == contents;
    if (sound || !remote_ || attempt == RemoteFile::kAttempts) return {bytes, sound};
  }
}

Metadata Part::read_directory(std::uint64_t size) try {
  Bytes room;
  check_header(read(0, std::min<std::uint64_t>(size, sizeof(Header)), room));
  const std::uint64_t end = size < sizeof(Header) + sizeof(Trailer) ? size : size - sizeof(Trailer);
  trailer_ = read_trailer(read(end, size - end, room), size);
  const std::uint64_t table_size = trailer_.sections * sizeof(Section);
  const ByteSpan table = sections_ = read(end - table_size, table_size, fetched_sections_);
  if (checksum(table) != trailer_.sections_check) damaged("its directory");

  ByteSpan json;
  for (std::size_t at = 0; at < table.size(); at += sizeof(Section)) {
    const auto section = load<Section>(&table[at]);
    if (!fits(section.offset, section.size, size)) damaged("its directory");
    if (section.name == Section::kGroups) {
      // Each entry is checked when it is used, so that opening a local file reads none.
      groups_ = read(section.offset, section.size, fetched_groups_);
      if (remote_ && checksum(groups_) != section.contents) damaged("the table of groups");
    } else if (section.name == Section::kMetadata) {
      json = read(section.offset, section.size, room);
      if (checksum(json) != section.contents) damaged("its metadata");
    } else if ((section.flags & Section::kRequired) != 0) {
      throw FormatError(fmt::format(
          "it needs the section '{}', which this Headrace does not know. Upgrade Headrace.",
          std::string(section.name.begin(), std::ranges::find(section.name, '\0'))));
    }
  }
  if (trailer_.samples > 0 && groups_.size() < sizeof(GroupEntry)) damaged("its directory");
  return metadata_from_json(text_of(json));
} catch (const FileError&) {
  throw;  // It names the file.
} catch (const Error&) {
  rethrow_at(path().string());
}

inline bool Part::is_sound(const GroupEntry& entry, const GroupLayout& layout) const {
  return entry.check == own_checksum(entry) && entry.rows <= kMaxRows &&
         fits(entry.offset, entry.size, file_size() - sizeof(Trailer)) &&
         layout.heap_offset(entry.rows) <= entry.size;
}

std::uint64_t Part::group_number(std::int64_t index) const {
  std::uint64_t low = 0;
  for (std::uint64_t span = groups_.size() / sizeof(GroupEntry); span > 1; span -= span / 2) {
    if (group(low + span / 2).first <= static_cast<std::uint64_t>(index)) low += span / 2;
  }
  return low;
}

Row Part::find(std::int64_t index, const GroupLayout& layout) const {
  const auto wanted = static_cast<std::uint64_t>(index);
  const std::uint64_t count = groups_.size() / sizeof(GroupEntry);
  // Where samples have one size, so have the groups, and this guess is right.
  GroupEntry entry = group(std::min(wanted / std::max<std::uint64_t>(group(0).rows, 1), count - 1));
  if (wanted - entry.first >= entry.rows) entry = group(group_number(index));
  if (!is_sound(entry, layout) || wanted - entry.first >= entry.rows)
    damaged("the table of groups");
  return {index,
          mapping_ ? mapping_->bytes().data() + entry.offset : nullptr,
          entry.size,
          entry.rows,
          wanted - entry.first,
          this,
          entry.offset};
}

std::vector<GroupEntry> Part::check_directory(const GroupLayout& layout) const {
  std::vector<GroupEntry> groups;
  std::uint64_t samples = 0;
  std::uint64_t end = sizeof(Header);
  for (std::uint64_t number = 0; number < groups_.size() / sizeof(GroupEntry); ++number) {
    const GroupEntry& entry = groups.emplace_back(group(number));
    if (!is_sound(entry, layout) || entry.first != samples || entry.offset != end)
      damaged("the table of groups");
    samples += entry.rows;
    end += entry.size;
  }
  Bytes room;
  for (std::size_t at = 0; at < sections_.size(); at += sizeof(Section)) {
    const auto section = load<Section>(&sections_[at]);
    if (section.offset != end || !fits(section.offset, section.size, file_size()) ||
        !read_checked(section.offset, section.size, section.contents, room).is_sound) {
      damaged("its directory");
    }
    end += section.size;
  }
  if (samples != trailer_.samples || end + sections_.size() + sizeof(Trailer) != file_size())
    damaged("its directory");
  return groups;
}

// By the trailer and not by the time stamp, since people touch files to keep them from being
// purged.
bool Part::ends_alike(const File& file) const {
  std::array<std::uint8_t, sizeof(Trailer)> end{};
  file.read(file_size() - end.size(), end);
  return std::ranges::equal(end, bytes_of(trailer_));
}

std::shared_ptr<const File> Part::open(Access access) const {
  if (file_ && access == Access::kCached) return file_;
  const auto file = std::make_shared<File>(File::open(absolute_path_));
  if (file->size() != file_size() || !ends_alike(*file)) replaced(path_);
  if (access != Access::kCached) file->bypass_cache(access == Access::kDirect);
  return file;
}

void Part::check_unchanged() const {
  if (remote_) return;  // Each fetch checks that.
  if (file_ && !ends_alike(*file_)) replaced(path_);
  std::error_code ignored;
  if (file_ ? file_->is_replaced_at(absolute_path_)
            : std::filesystem::exists(absolute_path_, ignored)) {
    const File named = File::open(absolute_path_);
    if (named.size() != file_size() || !ends_alike(named)) replaced(path_);
  }
  check_mapping();
}

void Part::check_mapping() const {
  if (!mapping_) return;
  const bool alike =
      std::memcmp(mapping_->bytes().last(sizeof trailer_).data(), &trailer_, sizeof trailer_) == 0;
  if (mapping_->has_failed()) {
    throw FileError(
        path_.string() + ": the file was cut short or failed to read while in use; open it again",
        EIO);
  }
  if (!alike) replaced(path_);
}

}  // namespace headrace
