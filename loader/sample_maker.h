#pragma once

#include <map>
#include <span>
#include <string>

#include "loader/plan.h"
#include "loader/schedule/meter.h"
#include "transforms/run/stored_samples.h"

namespace headrace {

// Makes the columns that are not plain, a whole sample at a time: views, fields that follow an
// image, and those that a user's function sees. It reuses its memory, so give each thread its own.
class SampleMaker {
 public:
  // Where a column's sample goes: into the batch, or if the column is gathered, into an array.
  struct Target {
    void* bytes = nullptr;
    Array* array = nullptr;
  };

  struct Task {
    const Plan& plan;
    const StoredSamples& stored;
    std::size_t sample;  // Its place in `stored`.
    Random draws;
    bool fast_decode;
    bool may_stream;
    std::span<const Target> targets;  // For each column.
  };

  void make(const Task& task, StageTimes& times);

 private:
  void make_column(const Task& task, std::size_t number, Scene& scene);
  void prepare_views(const Task& task, std::size_t first, Scene& scene);
  void catch_up(const Task& task, Scene& scene);
  void filter_boxes(const Task& task);
  [[nodiscard]] Array stored(const Task& task, const ColumnPlan& column);

  // The fields that are ahead of the file, and have yet to go through their own ops.
  std::map<std::string, Array> fields_;

  StoredImage image_;
  Canvas canvas_;
  Scratch scratch_;
  Scratch before_views_;

  // For the other fields, while the lead's image is in hand.
  Canvas other_canvas_;
  Scratch other_scratch_;
};

}  // namespace headrace
