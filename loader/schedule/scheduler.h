#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "base/threads.h"
#include "loader/schedule/meter.h"
#include "loader/schedule/pending_batch.h"

namespace headrace {

class BatchQueue;

// Keeps a bounded queue of batches coming, in order, on threads of its own. So a loader that waits,
// for the network or in a user's function, holds up no other. BatchQueue says how work is dealt.
// Use it from one thread at a time, which is called the caller.
class Scheduler {
 public:
  explicit Scheduler(int threads);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  // Waits for the runs in hand. If that wait is interrupted, the workers end by themselves later.
  ~Scheduler();

  // The threads and the caller, who may help.
  static int worker_count(int threads) { return threads + 1; }

  // Requires that it is stopped or cancelled. Goes on with fewer threads if the system refuses
  // some, and throws Error if it refuses all.
  void start(std::shared_ptr<BatchSequence> sequence);

  // Call this when the sequence has got another batch.
  void notice_next_batch();

  // Drops the batches that were made ahead. No more will be opened, but runs may still be in hand.
  void cancel();

  // Cancels, and waits until no worker is in a run. The wait can be interrupted.
  void stop();

  // For a source to call, on any thread, when bytes have arrived or failed to. It may outlive this.
  [[nodiscard]] std::function<void()> arrival_listener() const;

  // Waits for the next batch, or for the error that takes its place. Meanwhile it calls `poll`
  // about every 50 ms. If that throws, nothing has been taken.
  struct Result {
    FinishedBatch finished;
    std::exception_ptr error;
  };
  Result take(const std::function<void()>& poll);

  // The next batch, if it is finished and sound. It stays in the queue.
  std::optional<FinishedBatch> peek();

  // How many batches may be made ahead at present.
  [[nodiscard]] int prefetch() const;

  Meter& meter();

 private:
  void start_threads();

  int thread_count_;
  std::shared_ptr<BatchQueue> queue_;
  std::vector<std::thread> threads_;
  ExitHook pause_at_exit_;
};

}  // namespace headrace
