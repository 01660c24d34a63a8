#pragma once

// Finds the labels that MixUp, CutMix and OneHot work on.

#include "transforms/plan/check.h"
#include "transforms/plan/nodes.h"

namespace headrace {

// Fills in the field and the number of classes, and notes them in `state`. Throws ArgumentError if
// there is no such field, or the number does not suit it.
void complete_labels(SoftLabels& labels, FieldState& state);

}  // namespace headrace
