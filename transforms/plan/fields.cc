#include "transforms/plan/fields.h"

#include <algorithm>

#include "base/annotations.h"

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

bool has_sizes_of_mask(const Schema& schema, const LoadedField& array, const LoadedField& mask) {
  if (array.min_shape.size() < 2 || mask.min_shape.size() < 2) return false;
  const bool is_image = schema[mask.index].type == FieldType::kImage;
  const std::size_t mask_height = is_image ? 0 : mask.min_shape.size() - 2;
  const auto agrees = [&](std::size_t axis, std::size_t mask_axis) {
    return array.min_shape[axis] == mask.min_shape[mask_axis] &&
           array.max_shape[axis] == mask.max_shape[mask_axis];
  };
  const auto has_plane_at = [&](std::size_t height) {
    return agrees(height, mask_height) && agrees(height + 1, mask_height + 1);
  };
  return has_plane_at(array.min_shape.size() - 2) || has_plane_at(0);
}

std::optional<std::size_t> first_array_image(
    const Schema& schema, const std::function<std::vector<LoadedField>()>& measure) {
  if (std::ranges::any_of(schema, is_picture)) return std::nullopt;
  const auto first_that = [&](const auto& test) -> std::optional<std::size_t> {
    for (std::size_t index = 0; index < schema.size(); ++index) {
      if (may_be_array_image(schema[index]) && test(index)) return index;
    }
    return std::nullopt;
  };
  const auto is_named = [&](std::size_t index) {
    return std::ranges::any_of(schema, [&](const Field& field) {
      return lies_on_image(field.role) && field.belongs_to == schema[index].name;
    });
  };
  if (const auto named = first_that(is_named)) return named;
  const std::optional<std::size_t> first = first_that([](std::size_t /*index*/) { return true; });
  if (!first || std::ranges::count(schema, Role::kMask, &Field::role) == 0) return first;

  const std::vector<LoadedField> sizes = measure();
  const auto has_mask = [&](std::size_t index) {
    const auto array = std::ranges::find(sizes, index, &LoadedField::index);
    if (array == sizes.end()) return false;
    return std::ranges::any_of(sizes, [&](const LoadedField& other) {
      return schema[other.index].role == Role::kMask && has_sizes_of_mask(schema, *array, other);
    });
  };
  if (const auto masked = first_that(has_mask)) return masked;
  if (std::ranges::count(schema, FieldType::kImage, &Field::type) > 0) return std::nullopt;
  return first;
}

std::string view_name(const std::string& field, std::size_t view) {
  return field + "." + std::to_string(view);
}

}  // namespace headrace
