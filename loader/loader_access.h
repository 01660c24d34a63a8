#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "headrace/loader.h"
#include "loader/schedule/pending_batch.h"

namespace headrace {

// Where a loader stands in its loop. Python's pickles hold these numbers.
enum class LoopPhase : std::uint8_t {
  kReady,          // No batch of the cursor's epoch has been handed over.
  kRestored,       // No batch has been handed over since load_state().
  kRestoredToEnd,  // And set_epoch() has named the epoch that the state had finished.
  kMidLoop,
  kEpochEnded,
};

// What only our own code does with a Loader.
struct LoaderAccess {
  // From now on, each batch leaves its images to the GPU. Loader::next() then throws, since it
  // could not give them. Call this before the first loop. It throws as set_transform() does.
  static void decode_on_gpu(Loader& loader);

  // As Loader::next(), with what is left to the GPU.
  static std::optional<FinishedBatch> next(Loader& loader, const std::function<void()>& poll = {});

  // Takes back the batch that next() has just given, in which the GPU has found these samples to
  // be damaged. It is made again, and they fail or are replaced as if the CPU had found that.
  static void report_damage(Loader& loader, const std::vector<std::int64_t>& samples);

  // The batch that comes next, in this epoch or the following one, if it has been made. It never
  // waits, and hands nothing over: next() gives the same arrays, unless the loader is moved first.
  static std::optional<FinishedBatch> peek(Loader& loader);

  static LoopPhase phase(const Loader& loader);

  // Puts a loader where another with the same options stood. The ranks may differ.
  static void take_place(Loader& loader, const Bytes& state, LoopPhase phase);
};

}  // namespace headrace
