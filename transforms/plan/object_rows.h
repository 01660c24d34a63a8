#pragma once

// Decides which fields have a row for each object, and so lose a row when an op drops an object.

#include <cstddef>
#include <vector>

#include "headrace/schema.h"
#include "transforms/plan/links.h"

namespace headrace {

// Sets `rows_of` and `may_lose_rows`, and gives the fields with such rows the leader of their
// boxes. Throws ArgumentError if an op that drops objects cannot tell which.
void link_object_rows(const Schema& schema, Links& links);

// The boxes that a SanitizeBoundingBoxes in this field's list applies to. Throws ArgumentError
// unless there are some, and each of their images has just one field of them.
[[nodiscard]] std::vector<std::size_t> boxes_sanitized_by(const Links& links, std::size_t field);

}  // namespace headrace
