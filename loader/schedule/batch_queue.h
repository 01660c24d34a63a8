#pragma once

// What the scheduler's threads share: the open batches, and who sleeps.
//
// A worker takes the oldest batch that has work left, and is dealt runs of about 50 µs from it
// without a lock. When nothing is left to deal, it opens the next batch, if the prefetch depth
// allows. So the first batch comes early, a batch takes the buffer that the caller has just let go,
// and as many batches are open as keep the threads busy. The worker that completes a phase does the
// serial work after it. A run whose bytes are not resident is put aside until something arrives.
//
// Workers wake each other: one that has found work wakes up to two more, if there is work for them.
// Where a batch takes less time than waking a thread is worth, the batches are called quick. They
// are made several to a wake-up, and the caller stands in for one worker instead of waiting.
//
// Invariants:
// - Batches are opened one at a time, and taken in the same order.
// - Each item of a phase is worked on once, and a phase ends only when all have been.
// - No batch is allocated, worked on or freed under the mutex.

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "loader/schedule/meter.h"
#include "loader/schedule/pending_batch.h"
#include "loader/schedule/prefetch_depth.h"
#include "loader/schedule/run_dealer.h"
#include "loader/schedule/store_trial.h"

namespace headrace {

class BatchQueue {
 public:
  using Clock = std::chrono::steady_clock;

  // A batch in the queue. The mutex guards all that is not atomic, until the job is finished.
  struct Job {
    std::int64_t number = 0;
    std::unique_ptr<PendingBatch> batch;

    // Of the present phase. There is no dealer between phases.
    std::shared_ptr<RunDealer> dealer;
    bool is_first_phase = true;
    std::int64_t items_done = 0;
    std::int64_t busy_nanoseconds = 0;
    int workers = 0;
    std::list<Run> deferred;  // Their bytes were not resident.
    std::list<Run> to_retry;  // Deferred before the latest arrival.

    // The earliest item's error wins, whichever thread is first.
    std::exception_ptr error;
    std::int64_t error_item = 0;

    bool is_taken = false;
    std::atomic<bool> is_finished = false;
    std::atomic<bool> is_cancelled = false;
  };

  explicit BatchQueue(int threads);

  // The body of a worker's thread. It returns after close().
  void serve(int worker);

  // For the caller. Scheduler describes them.
  void start(std::shared_ptr<BatchSequence> sequence);
  void notice_next_batch();
  void cancel();
  void wait_until_idle();
  void close();
  std::shared_ptr<Job> take(const std::function<void()>& poll);
  std::shared_ptr<Job> peek();
  [[nodiscard]] int prefetch() const { return prefetch_.load(std::memory_order_relaxed); }
  Meter& meter() { return meter_; }

  // For any thread.
  void retry_deferred_runs();

  // Lets the workers end the runs in hand, and deals no more unless the exit itself needs a batch.
  void pause_for_exit(Clock::time_point deadline);

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct Turn;

  struct Sleeper {
    std::condition_variable woken;
    bool is_asleep = false;
  };

  // All that take a Lock are called with it held, may let go of it, and return with it held. The
  // exception is unlock_and_wake().
  Lock acquire();
  void relock(Lock& lock);
  bool work_once(Lock& lock, int worker, const Job* awaited);
  void open_job(Lock& lock);
  void take_turn(Lock& lock, std::shared_ptr<Job> job, int worker, const Job* awaited);
  void work_on_run(Turn& turn, Run run);
  void record_turn(Turn& turn);
  void end_phase(Lock& lock, Job& job, int worker);
  void finish(Job& job);
  bool spin_for_work(Lock& lock, const Job* awaited);
  void sleep(Lock& lock, int worker);
  void unlock_and_wake(Lock& lock);

  // These require the mutex.
  [[nodiscard]] std::shared_ptr<Job> oldest_job_with_work() const;
  [[nodiscard]] bool may_open_job() const;
  [[nodiscard]] bool batches_are_quick() const;
  [[nodiscard]] int worker_limit() const;
  [[nodiscard]] int workers_wanted(int max_count) const;
  [[nodiscard]] std::int64_t nanoseconds_per_item(const Job& job) const;

  const int threads_;
  const int parallelism_;  // How many of the threads can run at once.
  Meter meter_;
  std::atomic<int> prefetch_ = 0;

  // Changes when workers should look at the queue again.
  alignas(64) std::atomic<std::int64_t> work_version_ = 0;

  alignas(64) std::mutex mutex_;  // Guards all below.
  std::condition_variable caller_woken_;
  std::condition_variable went_idle_;

  std::shared_ptr<BatchSequence> sequence_;  // Null after cancel().
  BatchSequence::Traits traits_;
  PrefetchDepth depth_;
  std::list<std::shared_ptr<Job>> jobs_;
  std::int64_t jobs_opened_ = 0;
  std::int64_t arrivals_ = 0;
  bool is_opening_ = false;
  bool caller_waits_ = false;
  bool is_closed_ = false;
  bool is_paused_for_exit_ = false;

  std::vector<Sleeper> sleepers_;
  int waking_ = 0;   // Workers that have been woken, and do not run yet.
  int working_ = 0;  // Workers that have let go of the mutex for a job.

  // Moving averages, or 0 until they have been measured.
  std::int64_t nanoseconds_per_sample_ = 0;
  std::int64_t nanoseconds_per_later_item_ = 0;
  StoreTrial store_trial_;
};

}  // namespace headrace
