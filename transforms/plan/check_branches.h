#pragma once

// Joins what is known of a field after each branch of a RandomApply or a RandomChoice.

#include "transforms/plan/check.h"

namespace headrace {

// Widens `state` so that it also covers the end of `branch`. Throws ArgumentError if the samples of
// the two could not be in one batch.
void merge_branch(FieldState& state, const FieldState& branch);

}  // namespace headrace
