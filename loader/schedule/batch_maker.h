#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "formats/file/reader.h"
#include "headrace/loader.h"
#include "loader/order/order.h"
#include "loader/plan.h"
#include "loader/schedule/buffer_pool.h"
#include "loader/schedule/meter.h"
#include "loader/source/storage.h"

namespace headrace {

// A batch in the making.
struct Draft {
  Slice slice;
  Batch batch;
  bool may_stream = false;  // See StoreTrial.

  // For each gathered column, its samples until they are all known.
  std::vector<std::vector<Array>> gathered;

  // Under skip_bad_samples: for each sample, the error of the one that it replaces, if any.
  std::vector<std::string> skipped;
};

// Turns positions into batches. Threads may share one, and fill different parts of one draft.
class BatchMaker {
 public:
  static constexpr std::int64_t kLongestRun = 256;

  // Throws ArgumentError if a field is unknown or its pipeline cannot work.
  BatchMaker(Dataset dataset, LoaderOptions given, const Transforms& transforms,
             std::shared_ptr<Storage> storage);

  [[nodiscard]] Storage& storage() const { return *storage_; }

  // How many batches to make ahead: the option, or a choice by their size.
  [[nodiscard]] int prefetch() const { return prefetch_; }
  [[nodiscard]] std::int64_t full_batch() const { return full_batch_; }

  [[nodiscard]] const Plan& plan() const { return plan_; }

  [[nodiscard]] Draft start(Slice slice) const;

  // Loads at most kLongestRun samples, from `first` up to `last`. An error names the sample.
  void fill(Draft& draft, std::int64_t first, std::int64_t last, StageTimes& times) const;

  void finish(Draft& draft, StageTimes& times) const;

  [[nodiscard]] std::string describe() const { return plan_.describe(); }

 private:
  struct Workspace;

  [[nodiscard]] std::shared_ptr<void> allocate(BufferPool& pool, std::size_t bytes) const;
  void replace(Draft& draft, std::int64_t slot, StageTimes& times) const;
  void mark_padding(const Slice& slice, const Array& labels) const;
  void change_batch(Draft& draft, StageTimes& times) const;
  void load_samples(Draft& draft, std::int64_t first, std::span<const Row> rows,
                    StageTimes& times) const;
  void load(Draft& draft, std::int64_t first, std::span<const std::int64_t> indices,
            StageTimes& times) const;
  void load_arrays(const ColumnPlan& plan, std::span<const Row> rows, Array* out,
                   Workspace& workspace) const;
  void load_numbers(const ColumnPlan& plan, std::span<const Row> rows, std::uint8_t* out,
                    Workspace& workspace) const;
  void load_images(const ColumnPlan& plan, std::span<const Row> rows, std::uint8_t* out,
                   const Draft& draft, std::int64_t first, Workspace& workspace) const;

  Dataset dataset_;
  const Reader& reader_;
  LoaderOptions options_;
  std::shared_ptr<Storage> storage_;
  std::int64_t full_batch_;
  Plan plan_;
  int prefetch_;
  std::vector<std::shared_ptr<BufferPool>> pools_;  // For each column.
  std::shared_ptr<BufferPool> index_pool_;
};

}  // namespace headrace
