#pragma once

// Carries out a column's Write: its passes, and the patches that are painted after each.

#include <span>

#include "base/pixels.h"
#include "transforms/plan/edits.h"
#include "transforms/plan/plan.h"
#include "transforms/run/lazy_image.h"

namespace headrace {

// It paints the patches among `edits`, and passes over the other edits. `out` has room for the
// image in the column's type. See Emission for `upcoming` and `streams`.
void write_image(const ColumnPlan& column, std::span<const Edit> edits, LazyImage& image, void* out,
                 ByteSpan upcoming = {}, bool streams = false);

}  // namespace headrace
