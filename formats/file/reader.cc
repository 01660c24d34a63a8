#include "formats/file/reader.h"

#include <fmt/format.h>
#include <lz4.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <deque>
#include <map>
#include <set>

#include "base/context.h"
#include "base/paths.h"
#include "formats/file/remote_file.h"
#include "formats/remote/client.h"
#include "formats/remote/concurrently.h"
#include "headrace/error.h"

namespace headrace {
namespace {

namespace fs = std::filesystem;

bool is_folder(const fs::path& path, remote::Client& client) {
  std::error_code ignored;
  if (!remote::is_url(path)) return fs::is_directory(path, ignored);
  return !path.native().ends_with(".hr") && client.is_folder(path);
}

std::vector<fs::path> files_in(const fs::path& folder, remote::Client& client) {
  std::vector<fs::path> files;
  if (remote::is_url(folder)) {
    files = client.list(folder);
  } else {
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error))
      files.push_back(entry->path());
    if (error) throw_file_error(folder, "list", error.value());
  }
  std::erase_if(files, [](const fs::path& file) {
    const std::string name = file.filename();
    return !name.ends_with(".hr") || name.starts_with('.');
  });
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
                    remote::shown(path), missing, count),
        ENOENT);
  }
}

// The files that one path stands for.
struct Listing {
  std::vector<fs::path> files;
  bool claims_all = false;
};

Listing list_files(const fs::path& path, remote::Client& client) {
  Listing listing{.claims_all = remote::shown(path).find('*') != std::string::npos};
  for (const fs::path& match : client.expand(path)) {
    const bool folder = is_folder(match, client);
    listing.claims_all |= folder;
    for (const fs::path& file : folder ? files_in(match, client) : std::vector{match})
      listing.files.push_back(file);
  }
  return listing;
}

// Opens some files ahead of their turn, since a remote one takes a few round trips.
class Opener {
 public:
  Opener(std::vector<fs::path> files, remote::Client& client, std::shared_ptr<RemoteStore> store)
      : files_(std::move(files)), client_(client), store_(std::move(store)) {}

  std::unique_ptr<const Part> next(Metadata& metadata) {
    const std::size_t number = next_++;
    if (!remote::is_url(files_[number]))
      return std::make_unique<Part>(files_[number], number < kept_, metadata);
    if (ahead_.empty()) open_ahead(number);
    auto opened = std::move(ahead_.front());
    ahead_.pop_front();
    metadata = std::move(opened.second);
    return std::move(opened.first);
  }

 private:
  void open_ahead(std::size_t first) {
    std::vector<remote::Request> requests;
    for (std::size_t i = first;
         i < std::min(files_.size(), first + 512) && remote::is_url(files_[i]); ++i)
      requests.push_back(client_.request(files_[i]));
    ahead_.resize(requests.size());
    remote::concurrently(requests.size(), [&](std::size_t i) {
      ahead_[i].first = std::make_unique<Part>(
          files_[first + i], std::make_unique<RemoteFile>(requests[i], store_), ahead_[i].second);
    });
  }

  std::vector<fs::path> files_;
  remote::Client& client_;
  std::shared_ptr<RemoteStore> store_;
  std::size_t kept_ = parts_to_keep_open();
  std::size_t next_ = 0;
  std::deque<std::pair<std::unique_ptr<const Part>, Metadata>> ahead_;
};

// So that reading a remote dataset in order needs no cache. A checksum names its contents.
struct LatestGroup {
  std::uint64_t check = 0;
  std::shared_ptr<Bytes> bytes;
};
thread_local LatestGroup latest_group;

}  // namespace

Reader::Reader(const std::vector<fs::path>& paths, std::span<const std::size_t> source_sizes)
    : metadata_(open_parts(paths, source_sizes)), layout_(metadata_.schema) {}

Metadata Reader::open_parts(const std::vector<fs::path>& paths,
                            std::span<const std::size_t> source_sizes) {
  if (paths.empty() || std::ranges::count(source_sizes, 0U) > 0)
    throw ArgumentError("the list of dataset files is empty");
  path_ = remote::shown(paths.front());
  if (std::ranges::any_of(paths, remote::is_url)) remote_ = std::make_shared<RemoteStore>();
  remote::Client client;
  std::vector<Listing> listings;
  std::vector<fs::path> files;
  std::size_t left_in_source = 0;
  for (const fs::path& path : paths) {
    if (left_in_source == 0) {
      left_in_source = source_sizes.empty() ? 1 : source_sizes[source_parts_.size()];
      source_parts_.push_back(files.size());
    }
    --left_in_source;
    const Listing& listing = listings.emplace_back(list_files(path, client));
    files.insert(files.end(), listing.files.begin(), listing.files.end());
    if (files.size() > kMaxParts) {
      throw ArgumentError(
          fmt::format("{}: a dataset has at most {} files; write fewer, larger ones",
                      remote::shown(path), kMaxParts));
    }
  }

  Opener opener(std::move(files), client, remote_);
  Metadata whole;
  for (std::size_t i = 0; i < paths.size(); ++i) {
    std::map<int, std::set<int>> shares;
    for (std::size_t left = listings[i].files.size(); left > 0; --left) {
      Metadata metadata;
      add(opener.next(metadata), metadata, whole);
      shares[metadata.parts].insert(metadata.part);
    }
    if (listings[i].claims_all) check_complete(paths[i], shares);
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

std::shared_ptr<void> Reader::copy(Row& row, std::span<const std::size_t> columns, const File& file,
                                   bool forget) const {
  const auto group = std::make_shared<Bytes>(layout_.heap_offset(1));
  each_extent(
      row, columns, file,
      [&](std::size_t column, std::uint64_t offset, std::uint64_t size, std::optional<Cell> cell) {
        std::uint64_t to = layout_.column_offset(column, 1);
        if (cell) {
          cell->offset = size == cell->stored_size ? group->size() : ~std::uint64_t{0};
          std::ranges::copy(bytes_of(*cell), &(*group)[to]);
          if (forget) file.forget(row.group_offset + entry_offset(row, column), sizeof(Cell));
          to = group->size();
          group->resize(to + size);
        }
        file.read(offset, std::span(*group).subspan(to, size));
        if (forget && size > 0) file.forget(offset, size);
      });
  const std::uint64_t size = group->size();
  group->resize(size + kPixelSlack);
  row = {row.index, group->data(), size, 1, 0, row.part};
  return group;
}

std::shared_ptr<void> Reader::fetch_cached(Row& row, std::span<const std::size_t> columns) const {
  const std::uint64_t number = row.part->group_number(row.index);
  const GroupEntry group = row.part->group(number);
  if (latest_group.bytes && latest_group.check == group.check) {
    row.group = latest_group.bytes->data();
    return latest_group.bytes;
  }
  const std::optional<File> file = row.part->remote()->cached(number, group);
  if (!file) return nullptr;
  row.group_offset = 0;
  return copy(row, columns, *file, /*forget=*/false);
}

std::shared_ptr<void> Reader::fetch(Row& row, std::span<const std::size_t> columns) const {
  if (row.group != nullptr) return nullptr;
  if (auto memory = fetch_cached(row, columns)) return memory;
  const std::uint64_t number = row.part->group_number(row.index);
  const GroupEntry group = row.part->group(number);
  const auto bytes = std::make_shared<Bytes>(RemoteFile::room_for(group));
  row.part->remote()->load(number, group, bytes->data(), /*read_soon=*/true);
  latest_group = {group.check, bytes};
  row.group = bytes->data();
  return bytes;
}

void Reader::each_row(std::int64_t count, const std::function<std::int64_t(std::int64_t)>& sample,
                      std::size_t column,
                      const std::function<void(std::int64_t, const Row&)>& visit) const {
  const auto read = [&](std::int64_t i, std::int64_t index) {
    try {
      Row row = find(index);
      const std::shared_ptr<void> held = fetch(row, {&column, 1});
      visit(i, row);
    } catch (const FileError&) {
      throw;
    } catch (const Error&) {
      rethrow_at(place_of(index));
    }
  };
  if (!remote_) {
    for (std::int64_t i = 0; i < count; ++i) read(i, sample(i));
    return;
  }
  // Each task takes the samples of one group.
  std::vector<std::pair<std::int64_t, std::int64_t>> wanted(count);
  for (std::int64_t i = 0; i < count; ++i) wanted[i] = {sample(i), i};
  std::ranges::sort(wanted);
  std::vector<std::int64_t> cuts;
  for (std::int64_t i = 0, end = 0; i < count; ++i) {
    if (wanted[i].first < end) continue;
    const Row row = find(wanted[i].first);
    end = wanted[i].first + static_cast<std::int64_t>(row.rows - row.row);
    cuts.push_back(i);
  }
  cuts.push_back(count);
  remote::concurrently(cuts.size() - 1, [&](std::size_t task) {
    for (std::int64_t i = cuts[task]; i < cuts[task + 1]; ++i)
      read(wanted[i].second, wanted[i].first);
  });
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
    Row row = find(index);
    const std::size_t column = layout_.name_column();
    const std::shared_ptr<void> held =
        row.group != nullptr ? nullptr : fetch_cached(row, {&column, 1});
    if (row.group == nullptr) return {place};
    const ByteSpan name = value(row, column, scratch);
    return name.empty() ? place : fmt::format("{} ({})", place, text_of(name));
  } catch (const Error&) {
    return {place};
  }
}

}  // namespace headrace
