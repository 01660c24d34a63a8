#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "base/workers.h"
#include "loader/order/order.h"
#include "loader/schedule/batch_maker.h"
#include "loader/schedule/store_trial.h"

namespace headrace {

// Keeps a bounded queue of batches coming, in order. All threads work on the oldest batch that has
// samples left, a run at a time, so the first batch comes early and a slow sample idles nobody.
//
// Each thread has a seat, and starts on that seat's part of every batch: writing where another core
// wrote last can halve the speed.
//
// Where a batch takes less time than waking a thread is worth, the caller stands in for one worker:
// it fills runs when it would otherwise wait.
class Scheduler : public std::enable_shared_from_this<Scheduler> {
 public:
  explicit Scheduler(int threads) : threads_(threads), workers_(threads) {}

  // Drops the batches that were made ahead, and goes on from `cursor`.
  void restart(std::shared_ptr<const BatchMaker> maker, const Cursor& cursor);

  // A batch, or the error that took its place. If `poll` throws, nothing has been taken.
  struct Result {
    Batch batch;
    std::vector<std::string> skipped;
    std::exception_ptr error;
  };
  Result take(const std::function<void()>& poll);

  // Returns once no worker is in a run. Tasks that have yet to start will do nothing.
  void stop();

  Meter& meter() { return meter_; }

 private:
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;
  struct Job;

  Lock acquire();
  void drop_jobs();
  std::shared_ptr<Job> find_work();
  [[nodiscard]] bool batches_are_quick() const;
  [[nodiscard]] int worker_limit() const { return batches_are_quick() ? threads_ - 1 : threads_; }
  void wake_workers();
  void spawn(int seat);
  void work(int seat);
  bool fill_run(Job& job, int seat);

  const int threads_;
  Workers workers_;
  Meter meter_;
  std::atomic<std::int64_t> nanoseconds_per_sample_ = 0;  // 0 until it has been measured.

  std::mutex mutex_;  // Guards all below.
  std::condition_variable changed_;

  std::shared_ptr<const BatchMaker> maker_;  // Null when stopped.
  Cursor cursor_;                            // Of the next job to start.
  std::deque<std::shared_ptr<Job>> jobs_;
  std::vector<bool> seated_ = std::vector<bool>(threads_);  // Which seats have a task.
  int working_ = 0;
  std::int64_t jobs_started_ = 0;
  StoreTrial trial_;
};

}  // namespace headrace
