#pragma once

#include <cstddef>

#include "loader/schedule/pending_batch.h"

namespace headrace {

// Decides how many batches may be open or waiting to be taken, unless the user has.
//
// The usual depth holds a few megabytes, and at least three batches. That is too little for many
// threads: one slow sample holds up its batch, and the others run out of work. So the depth grows
// while that happens, within a budget for each thread. Both follow the sizes of finished batches.
class PrefetchDepth {
 public:
  // The depth is never more than this.
  static constexpr int kMax = 4096;

  PrefetchDepth() = default;
  PrefetchDepth(const BatchSequence::Traits& traits, int threads);

  [[nodiscard]] int current() const { return current_; }

  // How far it may grow.
  [[nodiscard]] int max() const { return max_; }

  void grow_to(int depth);
  void note_finished_batch(std::size_t bytes);

 private:
  void update();

  bool is_fixed_ = true;
  double budget_bytes_ = 0;
  int max_for_threads_ = 0;
  double batch_bytes_ = 0;  // 0 until it is known.
  int grown_to_ = 0;
  int current_ = 0;
  int max_ = 0;
};

}  // namespace headrace
