#pragma once

// Makes a column of samples that were made as separate arrays.
//
// A padded column is as large as if every sample were its largest. Where the padding is zeros and
// far more than the values, as beside one long text, the column is a fresh anonymous mapping. Its
// pages take no memory until they are written. So memory follows the values.

#include <cstddef>
#include <memory>
#include <vector>

#include "headrace/batch.h"
#include "transforms/plan/plan.h"
#include "transforms/run/batch_host.h"
#include "transforms/run/batch_passes.h"

namespace headrace {

struct Collated {
  std::unique_ptr<BatchPass> copy;  // It has yet to run.
  std::size_t untouched_bytes = 0;  // The padding that will take no memory.
};

// The shape of the column that the samples would make. It reads none of their values. If the column
// is padded, it sets its shapes in `batch`. It throws as collate() does.
[[nodiscard]] Shape collated_shape(const std::vector<Array>& samples, const ColumnPlan& plan,
                                   Batch& batch, const BatchHost& host);

// The value that pads the column, as one of this type.
[[nodiscard]] Array padding_as(DType dtype, const ColumnPlan& plan);

// Allocates the column in `batch`, and sets its type and shapes. Throws ArgumentError if the
// samples do not go together, which only a user's function can cause.
[[nodiscard]] Collated collate(std::vector<Array> samples, const ColumnPlan& plan, Batch& batch,
                               const BatchHost& host);

// Gives the column the arrays themselves. It is kListed, or is stacked from one sample.
void hand_over(std::vector<Array> samples, const ColumnPlan& plan, Batch& batch);

// The first `count` samples of a column, in the same memory.
[[nodiscard]] Array first_samples(const Array& values, std::int64_t count);

// Shares the array's memory. `shape` has as many elements.
[[nodiscard]] Array reshaped(const Array& array, Shape shape);

}  // namespace headrace
