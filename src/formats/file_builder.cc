#include "formats/file_builder.h"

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
  file_.write(0, bytes_of(header));
}

void FileBuilder::append(std::span<const EncodedValue> row) {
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
  if (layout_.heap_offset(rows_) + heap_.size() >= kGroupBytes) write_group();
}

void FileBuilder::write_group() {
  const std::uint64_t heap = layout_.heap_offset(rows_);
  group_.clear();
  for (std::size_t column = 0; column < columns_.size(); ++column) {
    Bytes& entries = columns_[column];
    for (std::size_t at = 0; !layout_.is_dense(column) && at < entries.size(); at += sizeof(Cell)) {
      auto cell = load<Cell>(&entries[at]);
      cell.offset += heap;
      std::ranges::copy(bytes_of(cell), &entries[at]);
    }
    group_.resize(layout_.column_offset(column, rows_));
    extend(group_, entries);
    entries.clear();
  }
  group_.resize(heap);
  extend(group_, heap_);
  group_.resize(align64(group_.size()));
  file_.write(end_, group_);

  GroupEntry entry{samples_ - rows_, rows_, end_, group_.size(), checksum(group_)};
  entry.check = own_checksum(entry);
  groups_.push_back(entry);
  end_ += group_.size();
  rows_ = 0;
  heap_.clear();
}

void FileBuilder::write_directory(const Metadata& metadata) {
  if (rows_ > 0) write_group();
  Bytes directory;
  Bytes table;
  const auto add_section = [&](const Section::Name& name, ByteSpan bytes) {
    extend(table, bytes_of(Section{name, Section::kRequired, end_ + directory.size(), bytes.size(),
                                   checksum(bytes)}));
    extend(directory, bytes);
  };
  const ByteSpan groups(reinterpret_cast<const std::uint8_t*>(groups_.data()),
                        groups_.size() * sizeof(GroupEntry));
  add_section(Section::kGroups, groups);
  add_section(Section::kMetadata, bytes_of_text(to_json(metadata)));
  extend(directory, table);

  Trailer trailer{
      .file_size = end_ + directory.size() + sizeof(Trailer),
      .samples = static_cast<std::uint64_t>(samples_),
      .content_hash = checksum(groups, checksum(bytes_of_text(to_json(metadata.schema)))),
      .sections = table.size() / sizeof(Section),
      .sections_check = checksum(table)};
  trailer.check = own_checksum(trailer);
  extend(directory, bytes_of(trailer));
  file_.truncate(end_);
  file_.write(end_, directory);
}

}  // namespace headrace
