#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "headrace/loader.h"
#include "loader/order/order.h"
#include "loader/plan.h"
#include "loader/schedule/buffer_pool.h"
#include "loader/schedule/meter.h"
#include "loader/schedule/pending_batch.h"
#include "loader/source/read_ahead.h"

namespace headrace {

// A batch in the making.
struct Draft {
  Slice slice;
  FinishedBatch result;
  bool may_stream = false;  // See StoreTrial.

  // For each gathered column, its samples until they are all known.
  std::vector<std::vector<Array>> gathered;
};

// Turns positions into batches. Workers may share one, and fill different parts of one draft.
class BatchMaker : public std::enable_shared_from_this<BatchMaker> {
 public:
  // Throws ArgumentError if a field is unknown or its pipeline cannot work.
  BatchMaker(Dataset dataset, LoaderOptions given, const Transforms& transforms,
             std::shared_ptr<ReadAhead> read_ahead);
  ~BatchMaker();

  [[nodiscard]] BatchSequence::Traits traits() const;

  // The batches from `cursor` on, through all later epochs.
  [[nodiscard]] std::shared_ptr<BatchSequence> batches_from(const Cursor& cursor);

  [[nodiscard]] std::string describe() const { return plan_.describe(); }

 private:
  struct Workspace;
  class Pending;
  class Sequence;

  [[nodiscard]] Draft start(Slice slice) const;
  [[nodiscard]] bool work_on(Draft& draft, Run run, int worker, StageTimes& times);
  void fill_one_by_one(Draft& draft, Run run, Workspace& workspace, StageTimes& times) const;
  void finish(Draft& draft, StageTimes& times) const;

  [[nodiscard]] std::shared_ptr<void> allocate(BufferPool& pool, std::size_t bytes) const;
  void replace(Draft& draft, std::int64_t slot, Workspace& workspace, StageTimes& times) const;
  void mark_padding(const Slice& slice, const Array& labels) const;
  void change_batch(Draft& draft, StageTimes& times) const;
  void load_samples(Draft& draft, Run run, Workspace& workspace, StageTimes& times) const;
  void load(Draft& draft, Run run, Workspace& workspace, StageTimes& times) const;
  static void load_arrays(const ColumnPlan& plan, Run run, Array* out, Workspace& workspace);
  static void load_numbers(const ColumnPlan& plan, Run run, std::uint8_t* out,
                           Workspace& workspace);
  void load_images(const ColumnPlan& plan, Run run, std::uint8_t* out, const Draft& draft,
                   Workspace& workspace) const;

  Dataset dataset_;
  LoaderOptions options_;
  std::shared_ptr<ReadAhead> read_ahead_;
  std::int64_t full_batch_;
  Plan plan_;
  std::vector<std::shared_ptr<BufferPool>> pools_;  // For each column.
  std::shared_ptr<BufferPool> index_pool_;
  std::vector<std::unique_ptr<Workspace>> workspaces_;  // Each is made by its worker, when needed.
};

}  // namespace headrace
