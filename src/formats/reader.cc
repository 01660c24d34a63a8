#include "formats/reader.h"

#include <fmt/format.h>
#include <lz4.h>

#include <algorithm>
#include <cerrno>

#include "base/context.h"
#include "headrace/error.h"

namespace headrace {
namespace {

constexpr std::uint64_t kMaxRows = 1 << 20;  // So that no offset within a group can overflow.

[[noreturn]] void damaged(std::string_view what) {
  throw FormatError(fmt::format("{} is damaged. Copy or write the file again.", what));
}

bool fits(std::uint64_t offset, std::uint64_t size, std::uint64_t limit) {
  return offset <= limit && size <= limit - offset;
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

Trailer read_trailer(ByteSpan file) {
  const bool has_room = file.size() >= sizeof(Header) + sizeof(Trailer);
  const Trailer trailer = has_room ? load<Trailer>(file.last(sizeof(Trailer)).data()) : Trailer{};
  if (!has_room || trailer.magic != kMagic) {
    throw FormatError(fmt::format(
        "it ends at byte {} with no directory, so it looks cut short. Copy or write it again.",
        file.size()));
  }
  if (trailer.check != own_checksum(trailer) || trailer.file_size != file.size() ||
      trailer.samples > file.size() ||
      trailer.sections > (file.size() - sizeof(Trailer)) / sizeof(Section)) {
    damaged("its directory");
  }
  return trailer;
}

}  // namespace

Reader::Reader(const std::filesystem::path& path)
    : file_(File::open(path)),
      mapping_(file_),
      metadata_(read_directory()),
      layout_(metadata_.schema) {}

Metadata Reader::read_directory() try {
  const ByteSpan file = mapping_.bytes();
  check_header(file);
  trailer_ = read_trailer(file);
  const ByteSpan table =
      file.first(file.size() - sizeof(Trailer)).last(trailer_.sections * sizeof(Section));
  if (checksum(table) != trailer_.sections_check) damaged("its directory");

  ByteSpan json;
  for (std::size_t at = 0; at < table.size(); at += sizeof(Section)) {
    const auto section = load<Section>(&table[at]);
    if (!fits(section.offset, section.size, file.size())) damaged("its directory");
    const ByteSpan bytes = file.subspan(section.offset, section.size);
    if (section.name == Section::kGroups) {
      groups_ = bytes;  // Each entry is checked when it is used, so that opening reads none.
    } else if (section.name == Section::kMetadata) {
      if (checksum(bytes) != section.contents) damaged("its metadata");
      json = bytes;
    } else if ((section.flags & Section::kRequired) != 0) {
      throw FormatError(fmt::format(
          "it needs the section '{}', which this Headrace does not know. Upgrade Headrace.",
          std::string(section.name.begin(), std::ranges::find(section.name, '\0'))));
    }
  }
  if (trailer_.samples > 0 && groups_.size() < sizeof(GroupEntry)) damaged("its directory");
  return metadata_from_json(text_of(json));
} catch (const Error&) {
  rethrow_at(path().string());
}

Row Reader::find(std::int64_t index) const {
  const auto wanted = static_cast<std::uint64_t>(index);
  const std::uint64_t count = groups_.size() / sizeof(GroupEntry);
  // Where samples have one size, so have the groups, and this guess is right.
  GroupEntry entry = group(std::min(wanted / std::max<std::uint64_t>(group(0).rows, 1), count - 1));
  if (wanted - entry.first >= entry.rows) {
    std::uint64_t low = 0;
    for (std::uint64_t span = count; span > 1; span -= span / 2) {
      if (group(low + span / 2).first <= wanted) low += span / 2;
    }
    entry = group(low);
  }
  const ByteSpan file = mapping_.bytes();
  if (entry.check != own_checksum(entry) || wanted - entry.first >= entry.rows ||
      entry.rows > kMaxRows || !fits(entry.offset, entry.size, file.size() - sizeof(Trailer)) ||
      layout_.heap_offset(entry.rows) > entry.size) {
    damaged("the table of groups");
  }
  return {index, file.data() + entry.offset, entry.size, entry.rows, wanted - entry.first};
}

std::vector<std::int64_t> Reader::group_starts() const {
  std::vector<std::int64_t> starts;
  for (std::int64_t first = 0; first < size();) {
    starts.push_back(first);
    const Row row = find(first);
    first += static_cast<std::int64_t>(row.rows - row.row);
  }
  return starts;
}

// By the trailer and not by the time stamp, since people touch files to keep them from being
// purged.
void Reader::check_unchanged() const {
  const auto ends_alike = [&](const File& file) {
    std::array<std::uint8_t, sizeof(Trailer)> end{};
    file.read(file_size() - end.size(), end);
    return std::ranges::equal(end, bytes_of(trailer_));
  };
  if (!ends_alike(file_) ||
      (file_.is_replaced_at(absolute_path_) && (File::open(absolute_path_).size() != file_size() ||
                                                !ends_alike(File::open(absolute_path_))))) {
    throw FileError(path().string() + ": the file was replaced while in use; open it again",
                    ESTALE);
  }
  if (mapping_.has_failed())
    throw FileError(
        path().string() + ": the file was cut short or failed to read while in use; open it again",
        EIO);
}

ByteSpan Reader::value(const Row& row, std::size_t column, Scratch& scratch) const {
  if (layout_.is_dense(column)) return {entry(row, column), layout_.stride(column)};
  const auto cell = load<Cell>(entry(row, column));
  if (!fits(cell.offset, cell.stored_size, row.group_size)) damaged("a value's place");
  const ByteSpan stored(row.group + cell.offset, cell.stored_size);
  if (cell.checksum_of(stored, row.index, column) != cell.contents)
    damaged("a value fails its checksum, so it");
  if (cell.size <= cell.stored_size) return stored;

  if (cell.size > kMaxValueBytes || cell.size / 256 > cell.stored_size) damaged("a value's size");
  std::uint8_t* whole = scratch.reserve(cell.size);
  const int size = static_cast<int>(cell.size);
  if (LZ4_decompress_safe(reinterpret_cast<const char*>(stored.data()),
                          reinterpret_cast<char*>(whole), static_cast<int>(stored.size()),
                          size) != size) {
    damaged("a compressed value");
  }
  return {whole, cell.size};
}

StoredImage Reader::image(const Row& row, std::size_t column, Scratch& scratch) const {
  const Shape& shape = metadata_.schema[column].shape;
  const auto channels = static_cast<int>(shape[2]);
  ByteSpan bytes = value(row, column, scratch);
  ImageHeader header{static_cast<std::uint32_t>(shape[0]), static_cast<std::uint32_t>(shape[1])};
  if (shape[0] == kVariable) {
    if (bytes.size() < sizeof header) damaged("an image's header");
    header = load<ImageHeader>(bytes.data());
    bytes = bytes.subspan(sizeof header);
  }
  const std::uint64_t pixels = std::uint64_t{header.height} * header.width;
  if (pixels == 0 || pixels > kMaxPixels || header.index_size > bytes.size() ||
      (header.format == ImageFormat::kRaw && bytes.size() != pixels * channels)) {
    damaged("an image's header");
  }
  const ImageInfo info{header.format, static_cast<int>(header.height),
                       static_cast<int>(header.width)};
  if (info.format == ImageFormat::kRaw)
    return {info, Pixels::dense(bytes.data(), channels, info.height, info.width)};
  return {info, {}, {bytes.first(bytes.size() - header.index_size), bytes.last(header.index_size)}};
}

StoredArray Reader::array(const Row& row, std::size_t column, Scratch& scratch) const {
  const Field& field = metadata_.schema[column];
  StoredArray array{field.shape, value(row, column, scratch)};
  if (field.type == FieldType::kText || field.type == FieldType::kBytes) {
    array.shape = {std::ssize(array.elements)};
    return array;
  }
  std::uint64_t bytes = size_of(field.dtype);
  for (std::int64_t& extent : array.shape) {
    if (extent == kVariable) {
      if (array.elements.size() < sizeof extent) damaged("an array's shape");
      extent = load<std::int64_t>(array.elements.data());
      array.elements = array.elements.subspan(sizeof extent);
    }
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes)) damaged("an array's shape");
  }
  if (bytes != array.elements.size()) damaged("an array's shape");
  return array;
}

std::string Reader::place_of(std::int64_t index) const {
  const std::string place = fmt::format("{}: sample {}", path().string(), index);
  try {
    Scratch scratch;
    const ByteSpan name = value(find(index), layout_.name_column(), scratch);
    return name.empty() ? place : fmt::format("{} ({})", place, text_of(name));
  } catch (const Error&) {
    return {place};
  }
}

}  // namespace headrace
