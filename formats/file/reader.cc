#include "formats/file/reader.h"

#include <fmt/format.h>
#include <lz4.h>

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "formats/file/remote_file.h"
#include "formats/file/stored_value.h"
#include "headrace/error.h"

namespace headrace {
namespace {

// No LZ4 block expands by more than this, so a forged size cannot take all memory.
constexpr std::uint64_t kMaxLz4Ratio = 256;

ByteSpan decompress(ByteSpan stored, std::uint32_t size, Scratch& scratch) {
  if (size > kMaxValueBytes || size / kMaxLz4Ratio > stored.size()) throw_damaged("a value's size");
  std::uint8_t* whole = scratch.reserve(size);
  const int decompressed = LZ4_decompress_safe(
      reinterpret_cast<const char*>(stored.data()), reinterpret_cast<char*>(whole),
      static_cast<int>(stored.size()), static_cast<int>(size));
  if (std::cmp_not_equal(decompressed, size)) throw_damaged("a compressed value");
  return {whole, size};
}

}  // namespace

Reader::Reader(const Dataset::Sources& inputs)
    : files_(open_parts(inputs)), layout_(files_.metadata.schema) {
  for (const auto& part : files_.parts) {
    if (starts_.empty()) {
      content_hash_ = part->content_hash();
    } else {
      content_hash_ = checksum(bytes_of(part->content_hash()), content_hash_);
    }
    starts_.push_back(size_);
    size_ += part->size();
    file_size_ += part->file_size();
    if (part->remote() == nullptr) local_bytes_ += part->file_size();
  }
}

// Reading rows that are not resident.

Reader::ReadBytes Reader::reading(const File& file, std::uint64_t group_offset) {
  return [&file, group_offset](std::uint64_t offset, std::span<std::uint8_t> to) {
    file.read(group_offset + offset, to);
  };
}

Cell Reader::read_cell(const Row& row, std::size_t column, const ReadBytes& read) const {
  std::array<std::uint8_t, sizeof(Cell)> bytes{};
  read(entry_offset(row, column), bytes);
  return load<Cell>(bytes.data());
}

Reader::Extent Reader::extent_of(const Row& row, std::size_t column, const ReadBytes& read) const {
  if (layout_.is_dense(column)) return {entry_offset(row, column), layout_.stride(column)};
  const Cell cell = read_cell(row, column, read);
  if (!fits(cell.offset, cell.stored_size, row.group_size)) return {};  // value() refuses it.
  return {cell.offset, cell.stored_size};
}

HeldRow Reader::copy(const Row& row, FieldList columns, const ReadBytes& read) const {
  const auto group = std::make_shared<Bytes>(layout_.heap_offset(1));
  const auto read_into = [&](std::uint64_t place, std::uint64_t offset, std::uint64_t size) {
    if (size > 0) read(offset, std::span(*group).subspan(place, size));
  };
  for (const std::size_t column : columns) {
    const std::uint64_t new_entry = layout_.column_offset(column, 1);
    if (layout_.is_dense(column)) {
      read_into(new_entry, entry_offset(row, column), layout_.stride(column));
      continue;
    }
    Cell cell = read_cell(row, column, read);
    if (fits(cell.offset, cell.stored_size, row.group_size)) {
      const std::uint64_t new_offset = group->size();
      group->reserve(new_offset + cell.stored_size + kPixelSlack);
      group->resize(new_offset + cell.stored_size);
      read_into(new_offset, cell.offset, cell.stored_size);
      cell.offset = new_offset;
    } else {
      cell.offset = ~std::uint64_t{0};  // It points outside the copy too, so value() refuses it.
    }
    std::ranges::copy(bytes_of(cell), &(*group)[new_entry]);
  }
  const std::uint64_t size = group->size();
  group->resize(size + kPixelSlack);
  return {{.group = group->data(), .group_size = size, .rows = 1, .row = 0, .index = row.index},
          group};
}

std::optional<HeldRow> Reader::copy_from_cache(const FileRow& row, FieldList columns) const {
  const GroupEntry group = row.part->group(row.group_number);
  const std::optional<File> file = row.part->remote()->cached(row.group_number, group);
  if (!file) return std::nullopt;
  return copy(row, columns, reading(*file, 0));
}

// Checking dense values.

void Reader::check_piece(const FileRow& row, std::size_t column, const ReadBytes* read) const {
  const std::uint64_t rows_per_piece = layout_.rows_per_piece(column);
  const std::uint64_t first_row = row.row - row.row % rows_per_piece;
  const std::uint64_t rows = std::min(rows_per_piece, row.rows - first_row);
  const std::uint64_t stride = layout_.stride(column);
  const std::uint64_t offset = layout_.column_offset(column, row.rows) + first_row * stride;

  Bytes buffer;
  ByteSpan piece;
  if (read == nullptr) {
    piece = {row.group + offset, rows * stride};
  } else {
    buffer.resize(rows * stride);
    (*read)(offset, buffer);
    piece = buffer;
  }
  if (row.pieces->check(piece_slot(row, column), piece)) return;

  const std::string& field = metadata().schema[column].name;
  if (rows == 1) throw_damaged(fmt::format("field '{}' fails its checksum, so it", field));
  const std::uint64_t first_sample = row.index - (row.row - first_row);
  throw_damaged(
      fmt::format("field '{}' of samples {} to {} fails the checksum that they share, so it", field,
                  first_sample, first_sample + rows - 1));
}

void Reader::check_dense_column(const FileRow& first_row, std::size_t column) const {
  if (!layout_.is_dense(column)) return;
  const std::uint64_t step = layout_.rows_per_piece(column);
  for (FileRow row = first_row; row.row < row.rows; row.advance(step))
    check_dense_value(row, column);
}

// The values of resident rows.

ByteSpan Reader::value(const Row& row, std::size_t column, Scratch& scratch) const {
  if (layout_.is_dense(column)) return {entry(row, column), layout_.stride(column)};
  const auto cell = load<Cell>(entry(row, column));
  if (!fits(cell.offset, cell.stored_size, row.group_size)) throw_damaged("a value's place");
  const ByteSpan stored(row.group + cell.offset, cell.stored_size);
  if (cell.checksum_of(stored, row.index, column) != cell.checksum)
    throw_damaged("a value fails its checksum, so it");
  const bool is_compressed = cell.size > cell.stored_size;
  return is_compressed ? decompress(stored, cell.size, scratch) : stored;
}

StoredImage Reader::image(const Row& row, std::size_t column, Scratch& scratch) const {
  return stored_image(metadata().schema[column], value(row, column, scratch));
}

StoredArray Reader::array(const Row& row, std::size_t column, Scratch& scratch) const {
  const Field& field = metadata().schema[column];
  const ByteSpan bytes = value(row, column, scratch);
  if (layout_.is_dense(column)) return {field.shape, bytes};
  StoredArray array = stored_array(field, bytes);
  // A few bytes of run lengths can claim gigabytes, so they must agree with what the writer noted.
  if (field.role == Role::kInstanceMasks &&
      !std::ranges::equal(array.shape, metadata().stats[column].max_shape, std::less_equal())) {
    throw_damaged("the instance masks' shape");
  }
  return array;
}

std::string Reader::name(const Row& row) const {
  Scratch scratch;
  return std::string(text_of(value(row, layout_.name_column(), scratch)));
}

// Faults.

void Reader::check_unchanged(std::span<const std::int64_t> samples) const {
  const auto& parts = files_.parts;
  if (parts.size() == 1) return parts[0]->check_unchanged();
  if (samples.size() == 1) return part_of(samples[0]).check_unchanged();

  // System calls for every part of a batch would cost more than the batch, so the parts take turns
  // at the full check.
  const std::size_t turn = next_part_to_check_.fetch_add(1, std::memory_order_relaxed);
  parts[turn % parts.size()]->check_unchanged();
  if (parts.size() <= samples.size()) {
    for (const auto& part : parts) part->check_mapping();
  } else {
    for (const std::int64_t sample : samples) part_of(sample).check_mapping();
  }
}

std::string Reader::name_if_at_hand(std::int64_t index) const try {
  const FileRow row = find(index);
  if (row.is_resident()) return name(row);
  const std::size_t column = layout_.name_column();
  const std::optional<HeldRow> cached = copy_from_cache(row, {&column, 1});
  return cached ? name(cached->row) : "";
} catch (const Error&) {
  return "";
}

std::string Reader::place_of(std::int64_t index) const {
  const std::size_t part = part_number(index);
  std::string place =
      fmt::format("{}: sample {}", files_.parts[part]->path().string(), index - starts_[part]);
  if (starts_[part] > 0) place += fmt::format(", {} in the dataset", index);
  const std::string sample_name = name_if_at_hand(index);
  if (!sample_name.empty()) place += fmt::format(" ({})", sample_name);
  return place;
}

}  // namespace headrace
