#include "transforms/plan/fields.h"

#include <algorithm>

namespace headrace {

bool is_picture(const Field& field) {
  return field.type == FieldType::kImage && field.role != Role::kMask;
}

std::optional<std::size_t> first_image(const Schema& schema, std::span<const std::string> loaded) {
  const bool has_picture = std::ranges::any_of(schema, is_picture);
  for (std::size_t index = 0; index < schema.size(); ++index) {
    const Field& field = schema[index];
    const bool counts = has_picture ? is_picture(field) : field.type == FieldType::kImage;
    if (counts && std::ranges::count(loaded, field.name) > 0) return index;
  }
  return std::nullopt;
}

std::string view_name(const std::string& field, std::size_t view) {
  return field + "." + std::to_string(view);
}

}  // namespace headrace
