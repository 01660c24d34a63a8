#include "formats/reader.h"

#include <fmt/format.h>
#include <lz4.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <set>

#include "base/context.h"
#include "base/paths.h"
#include "headrace/error.h"

namespace headrace {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.ends_with(".hr") && !name.starts_with('.')) files.push_back(entry->path());
  }
  if (error) throw_file_error(folder, "list", error.value());
  if (files.empty()) {
    throw FileError(
        folder.string() + ": this folder has no .hr files. Convert it with `headrace write`.",
        EISDIR);
  }
  std::ranges::sort(files, naturally_before,
                    [](const fs::path& file) { return std::string_view(file.native()); });
  return files;
}

// Each loader may open a part twice more, and the host needs descriptors too.
std::size_t parts_to_keep_open() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<rlim_t>(limit.rlim_cur / 32, 1, 256);
}

// A job of an array that failed must not go unnoticed.
void check_complete(const fs::path& path, const std::map<int, std::set<int>>& shares) {
  for (const auto& [count, present] : shares) {
    int missing = 0;
    while (present.contains(missing)) ++missing;
    if (missing >= count) continue;
    throw FileError(
        fmt::format("{}: part {}/{} is missing. Write it, or list the files that you want.",
                    path.string(), missing, count),
        ENOENT);
  }
}

}  // namespace

Reader::Reader(const std::vector<fs::path>& paths)
    : metadata_(open_parts(paths)), layout_(metadata_.schema) {}

Metadata Reader::open_parts(const std::vector<fs::path>& paths) {
  if (paths.empty()) throw ArgumentError("the list of dataset files is empty");
  path_ = paths.front();
  const std::size_t kept = parts_to_keep_open();
  Metadata whole;
  for (const fs::path& path : paths) {
    bool claims_all = path.native().find('*') != std::string::npos;
    std::map<int, std::set<int>> shares;
    for (const fs::path& match : expand_pattern(path)) {
      std::error_code ignored;
      const bool is_folder = fs::is_directory(match, ignored);
      claims_all |= is_folder;
      for (const fs::path& file : is_folder ? files_in(match) : std::vector{match}) {
        if (parts_.size() == kMaxParts) {
          throw ArgumentError(
              fmt::format("{}: a dataset has at most {} files; write fewer, larger ones",
                          path.string(), kMaxParts));
        }
        Metadata metadata;
        add(std::make_unique<Part>(file, parts_.size() < kept, metadata), metadata, whole);
        shares[metadata.parts].insert(metadata.part);
      }
    }
    if (claims_all) check_complete(path, shares);
  }
  return whole;
}

void Reader::add(std::unique_ptr<const Part> part, const Metadata& metadata, Metadata& whole) {
  if (parts_.empty()) {
    whole = metadata;
    content_hash_ = part->content_hash();
  } else {
    try {
      merge_metadata(whole, size_, metadata, part->size());
    } catch (const Error&) {
      rethrow_at(fmt::format("{} cannot be read as one with {}", part->path().string(),
                             parts_[0]->path().string()));
    }
    content_hash_ = checksum(bytes_of(part->content_hash()), content_hash_);
  }
  starts_.push_back(size_);
  size_ += part->size();
  file_size_ += part->file_size();
  parts_.push_back(std::move(part));
}

std::vector<std::int64_t> Reader::group_starts() const {
  std::vector<std::int64_t> starts;
  for (std::int64_t first = 0; first < size();) {
    starts.push_back(first);
    const Row row = find(first);
    first += std::min(static_cast<std::int64_t>(row.rows - row.row), row.part->size() - row.index);
  }
  return starts;
}

// System calls for every part of a batch would cost more than the batch, so the parts take turns.
void Reader::check_unchanged(std::span<const std::int64_t> samples) const {
  if (parts_.size() == 1) return parts_[0]->check_unchanged();
  if (samples.size() == 1) return parts_[part_of(samples[0])]->check_unchanged();
  parts_[turn_.fetch_add(1, std::memory_order_relaxed) % parts_.size()]->check_unchanged();
  if (parts_.size() <= samples.size()) {
    for (const auto& part : parts_) part->check_mapping();
  } else {
    for (const std::int64_t sample : samples) parts_[part_of(sample)]->check_mapping();
  }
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
  return {info,
          {},
          {bytes.first(bytes.size() - header.index_size), bytes.last(header.index_size),
           metadata_.schema[column].role == Role::kMask}};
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
  const std::size_t part = part_of(index);
  std::string place =
      fmt::format("{}: sample {}", parts_[part]->path().string(), index - starts_[part]);
  if (starts_[part] > 0) place += fmt::format(", {} in the dataset", index);
  try {
    Scratch scratch;
    const ByteSpan name = value(find(index), layout_.name_column(), scratch);
    return name.empty() ? place : fmt::format("{} ({})", place, text_of(name));
  } catch (const Error&) {
    return {place};
  }
}

}  // namespace headrace
