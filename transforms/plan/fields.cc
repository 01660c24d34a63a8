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

bool may_be_array_image(const Field& field) {
  return field.type == FieldType::kArray && field.role == Role::kNone &&
         (field.shape.size() == 2 || field.shape.size() == 3);
}

std::optional<std::size_t> first_array_image(const Schema& schema) {
  if (std::ranges::count(schema, FieldType::kImage, &Field::type) > 0) return std::nullopt;
  const auto found = std::ranges::find_if(schema, may_be_array_image);
  if (found == schema.end()) return std::nullopt;
  return found - schema.begin();
}

std::string view_name(const std::string& field, std::size_t view) {
  return field + "." + std::to_string(view);
}

}  // namespace headrace
