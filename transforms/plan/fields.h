#pragma once

// The rules on what a field is to the ops. Python asks these functions, and has no copy of them.

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "headrace/schema.h"
#include "transforms/plan/plan.h"

namespace headrace {

// Whether the field is an image that is not a mask.
[[nodiscard]] bool is_picture(const Field& field);

// "The first image": the field that a plain list of ops applies to, and that masks, boxes and
// keypoints follow. Of the loaded pictures, it is the one that is stored first, so the order of
// `loaded` does not matter. A mask counts only in a schema that has no picture. Returns its place
// in the schema.
[[nodiscard]] std::optional<std::size_t> first_image(const Schema& schema,
                                                     std::span<const std::string> loaded);

// Whether the field is an array of two or three axes with no role, to which crops, flips, resizes
// and Normalize can apply.
[[nodiscard]] bool may_be_array_image(const Field& field);

// Whether the array has the heights and widths of the mask, with its bands first or last.
[[nodiscard]] bool has_sizes_of_mask(const Schema& schema, const LoadedField& array,
                                     const LoadedField& mask);

// The array that a plain list of ops applies to, in a schema that has no picture. It is the first
// that an annotation names, or else the first that has a mask's sizes, or else the first of all,
// unless a mask is stored as an image. `measure` gives the sizes of the fields, in any order. That
// may take a pass over all samples, so it is called only if the answer depends on them.
[[nodiscard]] std::optional<std::size_t> first_array_image(
    const Schema& schema, const std::function<std::vector<LoadedField>()>& measure);

// The name of the column for one of a field's views, such as "image.0".
[[nodiscard]] std::string view_name(const std::string& field, std::size_t view);

}  // namespace headrace
