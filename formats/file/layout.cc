#include "formats/file/layout.h"

#include <fmt/format.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <set>

#include "base/numbers.h"
#include "headrace/error.h"

namespace headrace {
namespace {

// With each variable dimension taken as 1. Above the limit, some value above it.
std::uint64_t least_bytes(const Field& field) {
  std::uint64_t bytes = size_of(field.dtype);
  for (const std::int64_t extent : field.shape) {
    bytes = std::min(bytes, kMaxValueBytes + 1) *
            std::min<std::uint64_t>(std::abs(extent), kMaxValueBytes + 1);
  }
  return bytes;
}

const char* fault_of(const Field& field) {
  const Shape& shape = field.shape;
  if (field.name.empty()) return "it needs a name";
  if (shape.size() > kMaxDimensions) return "it has more than 16 dimensions";
  if (std::ranges::any_of(shape, [](auto extent) { return extent < kVariable; })) {
    return "a dimension is negative; use kVariable for one that varies";
  }
  if (least_bytes(field) > kMaxValueBytes) return "one value would take over 2 GB; split it";
  if (!field.classes.empty() && field.type != FieldType::kInteger)
    return "only an integer field can have classes";
  switch (field.type) {
    case FieldType::kInteger:
      return shape.empty() && !is_floating(field.dtype) ? nullptr
                                                        : "an integer is one whole number";
    case FieldType::kFloat:
      return shape.empty() && is_floating(field.dtype) ? nullptr
                                                       : "a float is one floating-point number";
    case FieldType::kBytes:
    case FieldType::kText:
      return shape == Shape{kVariable} && field.dtype == DType::kUInt8
                 ? nullptr
                 : "make it with Field::bytes or Field::text";
    case FieldType::kImage:
      if (shape.size() != 3 || field.dtype != DType::kUInt8) return "make it with Field::image";
      if (shape[2] != 1 && shape[2] != 3)
        return "an image has 1 or 3 channels; store others as an array";
      if (shape[0] == kVariable && shape[1] == kVariable) return nullptr;
      return shape[0] > 0 && shape[1] > 0 && shape[0] * shape[1] <= kMaxPixels
                 ? nullptr
                 : "an image has from 1 to 2^28 pixels";
    case FieldType::kArray:
      break;
  }
  return nullptr;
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
    const char* fault =
        names.insert(field.name).second ? fault_of(field) : "two fields have this name";
    if (fault != nullptr) throw ArgumentError(fmt::format("field '{}': {}", field.name, fault));
  }
}

GroupLayout::GroupLayout(const Schema& schema) : before_{0} {
  for (const Field& field : schema) {
    const bool dense = has_fixed_shape(field) && field.compression == Compression::kNone;
    dense_.push_back(dense ? 1 : 0);
    before_.push_back(before_.back() + (dense ? least_bytes(field) : sizeof(Cell)));
  }
  dense_.push_back(0);
  before_.push_back(before_.back() + sizeof(Cell));
}

}  // namespace headrace
