#include "formats/file/file_builder.h"

#include <algorithm>
#include <string>

namespace headrace {
namespace {

constexpr std::uint64_t kGroupBytes = 4 << 20;

}  // namespace

FileBuilder::FileBuilder(File& file, const Schema& schema)
    : file_(file), layout_(schema), columns_(layout_.columns()) {
  Header header;
  header.check = own_checksum(header);
  extend(unwritten_, bytes_of(header));
}

void FileBuilder::resume(const std::vector<GroupEntry>& groups) {
  groups_ = groups;
  if (!groups.empty()) {
    const GroupEntry& last = groups.back();
    const std::uint64_t end = last.offset + last.size;
    samples_ = static_cast<std::int64_t>(last.first + last.rows);
    file_.write(0, unwritten_);  // No group's checksum covers the header.
    written_ = end / kHugePage * kHugePage;
    unwritten_.resize(end - written_);
    file_.read(written_, unwritten_);
  }
  file_.truncate(groups.empty() ? 0 : written_ + unwritten_.size());
}

const GroupEntry* FileBuilder::append(std::span<const EncodedValue> row) {
  for (std::size_t column = 0; column < row.size(); ++column) {
    const EncodedValue& value = row[column];
    if (layout_.is_dense(column)) {
      extend(columns_[column], value.bytes);
      continue;
    }
    Cell cell{heap_.size(), static_cast<std::uint32_t>(value.bytes.size()),
              static_cast<std::uint32_t>(value.size)};
    cell.contents = cell.checksum_of(value.bytes, samples_, column);
    extend(columns_[column], bytes_of(cell));
    extend(heap_, value.bytes);
  }
  ++samples_;
  ++rows_;
  if (layout_.heap_offset(rows_) + heap_.size() < kGroupBytes) return nullptr;
  write_group();
  return &groups_.back();
}

void FileBuilder::write_group() {
  const std::uint64_t heap = layout_.heap_offset(rows_);
  const std::size_t start = unwritten_.size();
  for (std::size_t column = 0; column < columns_.size(); ++column) {
    Bytes& entries = columns_[column];
    for (std::size_t at = 0; !layout_.is_dense(column) && at < entries.size(); at += sizeof(Cell)) {
      auto cell = load<Cell>(&entries[at]);
      cell.offset += heap;
      std::ranges::copy(bytes_of(cell), &entries[at]);
    }
    unwritten_.resize(start + layout_.column_offset(column, rows_));
    extend(unwritten_, entries);
    entries.clear();
  }
  unwritten_.resize(start + heap);
  extend(unwritten_, heap_);
  unwritten_.resize(align64(unwritten_.size()));

  const ByteSpan group = ByteSpan(unwritten_).subspan(start);
  GroupEntry entry{samples_ - rows_, rows_, written_ + start, group.size(), checksum(group)};
  entry.check = own_checksum(entry);
  groups_.push_back(entry);
  rows_ = 0;
  heap_.clear();

  // Whole huge pages, so that the page cache can hold and map the file as such.
  const std::size_t whole = unwritten_.size() / kHugePage * kHugePage;
  file_.write(written_, ByteSpan(unwritten_).first(whole));
  written_ += whole;
  unwritten_.erase(unwritten_.begin(), unwritten_.begin() + static_cast<std::ptrdiff_t>(whole));
}

void FileBuilder::write_directory(const Metadata& metadata) {
  if (rows_ > 0) write_group();
  Bytes rest = unwritten_;
  Bytes table;
  const auto add_section = [&](const Section::Name& name, ByteSpan bytes) {
    extend(table, bytes_of(Section{name, Section::kRequired, written_ + rest.size(), bytes.size(),
                                   checksum(bytes)}));
    extend(rest, bytes);
  };
  const ByteSpan groups(reinterpret_cast<const std::uint8_t*>(groups_.data()),
                        groups_.size() * sizeof(GroupEntry));
  add_section(Section::kGroups, groups);
  add_section(Section::kMetadata, bytes_of_text(to_json(metadata)));
  extend(rest, table);

  Trailer trailer{
      .file_size = written_ + rest.size() + sizeof(Trailer),
      .samples = static_cast<std::uint64_t>(samples_),
      .content_hash = checksum(groups, checksum(bytes_of_text(to_json(metadata.schema)))),
      .sections = table.size() / sizeof(Section),
      .sections_check = checksum(table)};
  trailer.check = own_checksum(trailer);
  extend(rest, bytes_of(trailer));
  file_.truncate(written_);
  file_.write(written_, rest);
}

}  // namespace headrace
