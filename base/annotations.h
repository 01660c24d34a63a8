#pragma once

// What a schema says about annotations, and the checks that it makes sense.

#include <array>
#include <cstdint>
#include <span>

#include "headrace/schema.h"

namespace headrace {

// How many numbers a box has in this format: 4, 5 or 8.
[[nodiscard]] constexpr int columns_of(BoxFormat format) {
  if (format == BoxFormat::kXyxyxyxy) return 8;
  return format == BoxFormat::kXywhr || format == BoxFormat::kCxcywhr ? 5 : 4;
}

[[nodiscard]] constexpr bool is_rotated(BoxFormat format) { return columns_of(format) > 4; }

// Whether a field of this role has a place in an image, and so must move when the image does.
[[nodiscard]] constexpr bool lies_on_image(Role role) {
  return role == Role::kMask || role == Role::kBoxes || role == Role::kKeypoints ||
         role == Role::kInstanceMasks;
}

// Whether the field says more than a name and one of the first five roles. A reader that ignored
// the rest would move it wrongly, so a file with such a field has a required feature.
[[nodiscard]] bool has_annotation_details(const Field& field);

// Throws ArgumentError if a keypoint is in two pairs, or is not among `count`, which may be
// kVariable.
void check_flip_pairs(std::span<const std::array<int, 2>> pairs, std::int64_t count);

// Throws ArgumentError if a field's details do not suit it, or it belongs to no suitable field.
void check_annotations(const Schema& schema);

}  // namespace headrace
