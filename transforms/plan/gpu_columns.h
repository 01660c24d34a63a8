#pragma once

// Under decode="gpu", the GPU makes every column of 8-bit images. Masks, boxes, labels and images
// that are arrays stay with the CPU.

#include <string>

#include "transforms/plan/plan.h"

namespace headrace {

// Sets ColumnPlan::is_on_gpu in a plan that is otherwise complete. Throws ArgumentError, with the
// field and the op, if an image has an op that the GPU lacks, or if a user's function would need
// its pixels.
void plan_gpu_columns(const std::string& dataset_name, Plan& plan);

}  // namespace headrace
