#pragma once

// The planner's last step: how the samples of each column come together, under each `collate`.

#include "transforms/plan/plan.h"

namespace headrace {

// Whether the images of one batch may differ in size.
[[nodiscard]] bool allows_mixed_sizes(const PlanOptions& options);

// Takes a plan whose columns are laid out for stacking. Throws ArgumentError if the options for
// padding do not suit its columns, or an op on the batch cannot take them.
void plan_collation(Plan& plan);

}  // namespace headrace
