#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "headrace/dataset.h"
#include "transforms/plan/pipeline.h"

namespace headrace {

// How one column of a batch is made.
struct ColumnPlan {
  std::string name;
  std::size_t source = 0;  // The field's place in the schema.
  const Field* field = nullptr;
  Pipeline pipeline;

  // The views of one image follow each other. `views` is 0 for any other column.
  int view = 0;
  int views = 0;
  std::shared_ptr<const Pipeline> before_views;  // May be null.

  // It needs nothing but its stored value, so a run of samples can be made in one loop.
  bool plain = true;

  // A gathered column's samples are arrays until all are known, and `shape` holds no more than the
  // plan knows. Only a padded one's may differ in shape.
  bool gathered = false;
  bool padded = false;
  Shape shape;
  std::size_t bytes = 0;

  bool has_row_per_box = false;
  std::optional<Conversion> pending;
};

// All fields' ops, checked against each other.
struct Plan {
  struct Options {
    std::int64_t samples_per_thread = 1;
    bool defer_conversion = false;
  };

  // Throws ArgumentError, with the field, the op and the cure, if they cannot work.
  Plan(const Dataset& dataset, const std::vector<std::string>& fields, const Transforms& transforms,
       const Options& options);

  // A line for each column.
  [[nodiscard]] std::string describe() const;

  std::vector<ColumnPlan> columns;

  // The column that others depend on, which is made first: they follow it, or it has a
  // SampleLambda.
  std::optional<std::size_t> lead;
  bool shares_whole_sample = false;

  std::optional<BoxFilter> box_filter;
  std::size_t filtered_boxes = 0;

  bool all_plain = true;
  bool calls_user = false;
  bool changes_batches = false;
};

}  // namespace headrace
