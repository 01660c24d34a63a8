#include "formats/arrow/table.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "formats/file/layout.h"
#include "formats/remote/concurrently.h"
#include "headrace/error.h"

namespace headrace {
namespace {

// The order of the columns does not matter.
std::map<std::string, std::string> column_types_of(const TableFile& file) {
  std::map<std::string, std::string> types;
  for (const CellType& column : file.columns()) types[column.name] = column.text();
  return types;
}

void check_same_columns(const TableFile& first, const TableFile& other) {
  std::map<std::string, std::string> expected = column_types_of(first);
  std::map<std::string, std::string> found = column_types_of(other);
  for (const auto& [name, type] : expected) found.try_emplace(name, "missing");
  for (const auto& [name, type] : found) {
    const std::string& wanted = expected.try_emplace(name, "missing").first->second;
    if (type == wanted) continue;
    throw FormatError(
        fmt::format("{}: its column '{}' is {}, but in {} it is {}. Give only files that have the "
                    "same columns.",
                    other.bytes().shown(), name, type, first.bytes().shown(), wanted));
  }
}

Declarations declarations_of(const TableFile& file, Declarations winning) {
  winning.merge(parse_declarations(file.hugging_face_info(), file.bytes().shown()));
  return winning;
}

}  // namespace

ArrowTable::ArrowTable(const std::vector<std::filesystem::path>& paths,
                       const Declarations& declared, remote::Client& client) {
  open_files(paths, client);
  join_files(declared);
}

ArrowTable::ArrowTable(TableInMemory rows, const Declarations& declared) {
  files_.push_back(TableFile::of(std::move(rows)));
  join_files(declared);
}

void ArrowTable::join_files(const Declarations& declared) {
  const TableFile& first = *files_[0];
  declarations_ = declarations_of(first, declared);
  for (const std::unique_ptr<TableFile>& file : files_) {
    check_same_columns(first, *file);
    if (file->hugging_face_info() != first.hugging_face_info() &&
        declarations_of(*file, declared) != declarations_) {
      throw FormatError(fmt::format(
          "{}: its classes or other features are not those of {}. Give only files of one dataset.",
          file->bytes().shown(), first.bytes().shown()));
    }
    const std::int64_t start_of_file = size_;
    for (std::size_t number = 0; number < file->row_groups().size(); ++number) {
      const TableFile::RowGroup& group = file->row_groups()[number];
      if (group.rows == 0) continue;
      groups_.push_back({group, file.get(), number, size_, size_ - start_of_file});
      if (__builtin_add_overflow(size_, group.rows, &size_))
        throw FormatError(file->bytes().shown() + ": it claims too many rows, so it is damaged");
    }
  }
}

void ArrowTable::open_files(const std::vector<std::filesystem::path>& paths,
                            remote::Client& client) {
  const std::shared_ptr<const ArrowLibrary> library = arrow_library(remote::shown(paths.at(0)));
  std::vector<std::optional<remote::Request>> requests(paths.size());
  for (std::size_t i = 0; i < paths.size(); ++i) {
    if (!remote::is_url(paths[i])) continue;
    requests[i] = client.request(paths[i]);
    if (!store_) store_ = std::make_shared<RemoteStore>();
  }
  files_.resize(paths.size());
  remote::concurrently(paths.size(), [&](std::size_t i) {
    auto bytes = requests[i] ? FileBytes::open(*requests[i], store_) : FileBytes::open(paths[i]);
    files_[i] = TableFile::open(std::move(bytes), library);
  });
}

std::size_t ArrowTable::group_number(std::int64_t row) const {
  return std::ranges::upper_bound(groups_, row, {}, &Group::first) - groups_.begin() - 1;
}

std::uint64_t ArrowTable::values_hash() const {
  constexpr std::size_t kMaxGroups = 64;
  constexpr std::uint64_t kMaxBytes = 8 << 20;
  const std::size_t count = std::min(groups_.size(), kMaxGroups);
  const std::uint64_t bytes_per_end = kMaxBytes / count / 2;
  std::vector<std::uint64_t> hashes(count);
  remote::concurrently(count, [&](std::size_t i) {
    const Group& group = groups_[i * groups_.size() / count];
    const auto [begin, end] = group.stored;
    const std::uint64_t head = std::min(bytes_per_end, end - begin);
    const std::uint64_t tail = std::min(bytes_per_end, end - begin - head);
    if (head > 0) hashes[i] = checksum(group.file->bytes().read(begin, head).bytes);
    if (tail > 0) hashes[i] = checksum(group.file->bytes().read(end - tail, tail).bytes, hashes[i]);
  });
  return checksum(bytes_of_all(hashes));
}

std::string ArrowTable::place_of(std::int64_t row) const {
  const Group& group = groups_[group_number(row)];
  const std::string& shown = group.file->bytes().shown();
  return fmt::format("{}, row {}", shown.substr(shown.rfind('/') + 1),
                     row - group.first + group.first_in_file);
}

}  // namespace headrace
