#pragma once

// The work that a Scheduler deals out. It knows nothing else of sources, plans or pixels.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "headrace/batch.h"
#include "loader/schedule/meter.h"

namespace headrace {

class GpuBatch;

// Items of one phase that one thread works on in one go.
struct Run {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

struct FinishedBatch {
  Batch batch;
  std::vector<std::string> skipped;  // The errors of the samples that were replaced.
  std::size_t untouched_bytes = 0;   // Padding in its columns that takes no memory.

  // What is left to the GPU, if it decodes.
  std::shared_ptr<const GpuBatch> gpu;
};

// A batch that is being made, in phases. A phase has a number of items, which several threads work
// on at once. The first phase's items are the samples. Later phases are for ops on the whole batch.
//
// `worker` is below the scheduler's worker_count(), and no two threads use one at a time.
class PendingBatch {
 public:
  static constexpr std::int64_t kMaxRunLength = 256;

  virtual ~PendingBatch() = default;

  [[nodiscard]] virtual std::int64_t sample_count() const = 0;

  // Returns false, having done nothing, if the run's bytes are not resident. The scheduler then
  // tries it again after the next arrival.
  [[nodiscard]] virtual bool work_on(Run run, int worker, StageTimes& times) = 0;

  // One thread calls this after each phase, for the work that cannot be shared. Returns the number
  // of items in the next phase, or 0 if the batch is finished.
  [[nodiscard]] virtual std::int64_t end_phase(int worker, StageTimes& times) = 0;

  // Complete once end_phase() has returned 0.
  [[nodiscard]] virtual FinishedBatch& result() = 0;
};

// A row of batches, which is endless unless it overrides has_next().
class BatchSequence {
 public:
  struct Traits {
    std::int64_t batch_size = 1;
    std::size_t batch_bytes = 0;  // 0 if only a finished batch can tell.
    int prefetch = 0;             // 0 leaves it to the scheduler.

    // Whether work may wait for the network or call a user's function. The thread that takes the
    // batches then never helps, since it could not be interrupted.
    bool may_block = false;
  };

  virtual ~BatchSequence() = default;

  [[nodiscard]] virtual Traits traits() const = 0;

  // It is called under the scheduler's lock. Only open_next() may make it false. Tell the scheduler
  // when it becomes true again.
  [[nodiscard]] virtual bool has_next() const { return true; }

  // Allocates the next batch. If it throws, that batch is passed over. One thread at a time calls
  // it. `streaming_stores` says whether the batch may be written past the cache.
  [[nodiscard]] virtual std::unique_ptr<PendingBatch> open_next(bool streaming_stores) = 0;
};

}  // namespace headrace
