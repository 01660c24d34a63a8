#include "headrace/dataset.h"

#include <fmt/format.h>

#include <numeric>
#include <optional>

#include "base/context.h"
#include "base/names.h"
#include "base/numbers.h"
#include "formats/file/reader.h"
#include "headrace/error.h"

namespace headrace {
namespace {

Array interleaved(const Pixels& pixels) {
  Array array(DType::kUInt8, {pixels.height, pixels.width, pixels.channels});
  interleave(pixels, array.as<std::uint8_t>().data());
  return array;
}

template <typename Number>
Number number_in(ByteSpan bytes, DType from, DType to) {
  Number number{};
  convert_numbers(from, bytes.data(), to, &number, 1);
  return number;
}

Value read_value(const Reader& reader, const Row& row, std::size_t column, bool decode) {
  const Field& field = reader.metadata().schema[column];
  Scratch scratch;
  if (field.type == FieldType::kImage) {
    const StoredImage image = reader.image(row, column, scratch);
    if (image.info.format == ImageFormat::kRaw) return interleaved(image.pixels);
    if (!decode) return Bytes(image.encoded.bytes.begin(), image.encoded.bytes.end());
    thread_local ImageDecoder decoder;
    return interleaved(decoder.decode(image.encoded, {0, 0, image.info.height, image.info.width},
                                      static_cast<int>(field.shape[2])));
  }
  const auto [shape, bytes] = reader.array(row, column, scratch);
  switch (field.type) {
    case FieldType::kInteger:
      return number_in<std::int64_t>(bytes, field.dtype, DType::kInt64);
    case FieldType::kFloat:
      return number_in<double>(bytes, field.dtype, DType::kFloat64);
    case FieldType::kText:
      return std::string(text_of(bytes));
    case FieldType::kBytes:
      return Bytes(bytes.begin(), bytes.end());
    default:
      return Array::copy_of(field.dtype, shape, bytes.data());
  }
}

// Calls `read` with the sample's row, whose `columns` are readable, and names the sample in any
// error.
template <typename Read>
auto with_row(const Reader& reader, std::int64_t index, std::span<const std::size_t> columns,
              const Read& read) {
  if (index < 0 || index >= reader.size()) {
    throw ArgumentError(fmt::format("{}: there is no sample {}; it has {}", reader.path().string(),
                                    index, reader.size()));
  }
  std::optional<decltype(read(Row()))> result;
  try {
    Row row = reader.find(index);
    const std::shared_ptr<void> held = reader.fetch(row, columns);
    result = read(row);
  } catch (const Error&) {
    reader.check_unchanged({&index, 1});
    rethrow_at(reader.place_of(index));
  }
  reader.check_unchanged({&index, 1});
  return std::move(*result);
}

}  // namespace

std::shared_ptr<const Reader> Dataset::open(const std::vector<std::filesystem::path>& paths) {
  return std::make_shared<Reader>(paths);
}

Dataset Dataset::from_sources(const Sources& sources) {
  std::vector<std::filesystem::path> paths;
  std::vector<std::size_t> sizes;
  for (const auto& source : sources) {
    paths.insert(paths.end(), source.begin(), source.end());
    sizes.push_back(source.size());
  }
  return Dataset(std::make_shared<const Reader>(paths, sizes));
}

Dataset::Sources Dataset::sources() const {
  Sources sources;
  const auto firsts = reader_->source_parts();
  for (std::size_t i = 0; i < reader_->parts().size(); ++i) {
    if (sources.size() < firsts.size() && firsts[sources.size()] == i) sources.emplace_back();
    sources.back().push_back(reader_->parts()[i]->absolute_path());
  }
  return sources;
}

std::vector<std::filesystem::path> Dataset::files() const {
  std::vector<std::filesystem::path> files;
  for (const auto& part : reader_->parts())
    files.push_back(part->remote() != nullptr ? part->path() : part->absolute_path());
  return files;
}

const std::filesystem::path& Dataset::path() const { return reader_->path(); }
std::int64_t Dataset::size() const { return reader_->size(); }
const Schema& Dataset::schema() const { return reader_->metadata().schema; }
std::uint64_t Dataset::content_hash() const { return reader_->content_hash(); }

std::size_t Dataset::field_index(std::string_view name) const try {
  std::vector<std::string_view> names;
  for (const Field& field : schema()) names.emplace_back(field.name);
  return index_named("field", name, names);
} catch (const Error&) {
  rethrow_at(path().string());
}

const FieldStats& Dataset::stats(std::string_view field) const {
  return reader_->metadata().stats[field_index(field)];
}

const std::vector<std::string>& Dataset::classes() const {
  for (const Field& field : schema()) {
    if (field.role == Role::kLabel) return field.classes;
  }
  static const std::vector<std::string> kNone;
  return kNone;
}

Sample Dataset::at(std::int64_t index) const {
  std::vector<std::size_t> columns(schema().size());
  std::iota(columns.begin(), columns.end(), 0);
  return with_row(*reader_, index, columns, [&](const Row& row) {
    Sample sample;
    for (const std::size_t column : columns) {
      sample.push_back(read_value(*reader_, row, column, /*decode=*/true));
    }
    return sample;
  });
}

Value Dataset::stored(std::int64_t index, std::string_view field) const {
  const std::size_t column = field_index(field);
  return with_row(*reader_, index, {&column, 1}, [&](const Row& row) {
    return read_value(*reader_, row, column, /*decode=*/false);
  });
}

std::string Dataset::name(std::int64_t index) const {
  const std::size_t column = reader_->layout().name_column();
  return with_row(*reader_, index, {&column, 1}, [&](const Row& row) {
    Scratch scratch;
    return std::string(text_of(reader_->value(row, column, scratch)));
  });
}

}  // namespace headrace
