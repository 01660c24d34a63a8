#pragma once

#include <cstdint>
#include <optional>

#include "headrace/loader.h"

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
  // The batch that comes next, in this epoch or the following one, if it has been made. It never
  // waits, and hands nothing over: next() gives the same arrays, unless the loader is moved first.
  static std::optional<Batch> peek(Loader& loader);

  static LoopPhase phase(const Loader& loader);

  // Puts a loader where another with the same options stood. The ranks may differ.
  static void take_place(Loader& loader, const Bytes& state, LoopPhase phase);
};

}  // namespace headrace
