#include "formats/file/layout.h"

#include <fmt/format.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "base/annotations.h"
#include "base/numbers.h"
#include "headrace/error.h"

namespace headrace {
namespace {

// The bytes of a value whose variable extents are all 1. Beyond kMaxValueBytes it is not exact.
std::uint64_t min_value_bytes(const Field& field) {
  constexpr std::uint64_t kTooLarge = kMaxValueBytes + 1;
  std::uint64_t bytes = size_of(field.dtype);
  for (const std::int64_t extent : field.shape)
    bytes = std::min(bytes, kTooLarge) * std::min<std::uint64_t>(std::abs(extent), kTooLarge);
  return bytes;
}

// The next three say why a file cannot hold the field, or return null if it can.

const char* image_fault(const Field& field) {
  if (field.shape.size() != 3 || field.dtype != DType::kUInt8) return "make it with Field::image";
  const std::int64_t height = field.shape[0];
  const std::int64_t width = field.shape[1];
  const std::int64_t channels = field.shape[2];
  if (channels != 1 && channels != 3)
    return "an image has 1 or 3 channels; store others as an array";
  if (height == kVariable && width == kVariable) return nullptr;
  if (height <= 0 || width <= 0 || height * width > kMaxPixels)
    return "an image has from 1 to 2^28 pixels";
  return nullptr;
}

const char* type_fault(const Field& field) {
  const bool is_scalar = field.shape.empty();
  switch (field.type) {
    case FieldType::kInteger:
      if (!is_scalar || is_floating(field.dtype)) return "an integer is one whole number";
      break;
    case FieldType::kFloat:
      if (!is_scalar || !is_floating(field.dtype)) return "a float is one floating-point number";
      break;
    case FieldType::kBytes:
    case FieldType::kText:
      if (field.shape != Shape{kVariable} || field.dtype != DType::kUInt8)
        return "make it with Field::bytes or Field::text";
      break;
    case FieldType::kImage:
      return image_fault(field);
    case FieldType::kArray:
      break;
  }
  return nullptr;
}

const char* field_fault(const Field& field) {
  if (field.name.empty()) return "it needs a name";
  if (field.shape.size() > kMaxDimensions) return "it has more than 16 dimensions";
  if (std::ranges::any_of(field.shape, [](auto extent) { return extent < kVariable; }))
    return "a dimension is negative; use kVariable for one that varies";
  if (min_value_bytes(field) > kMaxValueBytes) return "one value would take over 2 GB; split it";
  const bool has_object_labels = field.role == Role::kPerObject && !is_floating(field.dtype);
  if (!field.classes.empty() && field.type != FieldType::kInteger && !has_object_labels)
    return "only an integer field can have classes";
  return type_fault(field);
}

}  // namespace

std::uint64_t checksum(ByteSpan bytes, std::uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

bool has_fixed_shape(const Field& field) { return std::ranges::count(field.shape, kVariable) == 0; }

void check_schema(const Schema& schema) {
  if (schema.empty() || schema.size() > kMaxFields) {
    throw ArgumentError(
        fmt::format("a dataset has 1 to {} fields, not {}; put many numbers in one array",
                    kMaxFields, schema.size()));
  }
  std::set<std::string_view> names;
  for (const Field& field : schema) {
    const bool is_new = names.insert(field.name).second;
    const char* fault = is_new ? field_fault(field) : "two fields have this name";
    if (fault != nullptr) throw ArgumentError(fmt::format("field '{}': {}", field.name, fault));
  }
  check_annotations(schema);
}

GroupLayout::GroupLayout(const Schema& schema) : columns_(1) {
  for (const Field& field : schema) {
    const bool is_dense = has_fixed_shape(field) && field.compression == Compression::kNone;
    add_column(is_dense, is_dense ? min_value_bytes(field) : sizeof(Cell));
  }
  add_column(/*is_dense=*/false, sizeof(Cell));  // The names.
}

void GroupLayout::add_column(bool is_dense, std::uint64_t stride) {
  std::uint64_t piece_rows = 1;
  while (piece_rows * stride < kPieceBytes && piece_rows < kMaxPieceRows) piece_rows *= 2;
  const std::uint64_t weight = is_dense ? kMaxPieceRows / piece_rows : 0;

  Column& column = columns_.back();
  column.is_dense = is_dense;
  column.stride = stride;
  column.piece_shift = std::countr_zero(piece_rows);
  const Column next{.stride_before = column.stride_before + stride,
                    .weight_before = column.weight_before + weight};
  columns_.push_back(next);
}

}  // namespace headrace
