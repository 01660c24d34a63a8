#include "loader/schedule/scheduler.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "base/interrupt.h"
#include "transforms/kernels/emit.h"

namespace headrace {
namespace {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""us;

constexpr std::int64_t kRunNanoseconds = 50'000;
constexpr std::int64_t kQuickBatchNanoseconds = 1'000'000;

}  // namespace

struct Scheduler::Job {
  struct alignas(64) Part {
    std::atomic<std::int64_t> next = 0;
    std::int64_t end = 0;
  };

  // Up to `length` samples that no other thread has, as their first and their count. Those of
  // another seat come in shorter runs, so that all threads end together.
  std::pair<std::int64_t, std::int64_t> claim(std::size_t seat, std::int64_t length) {
    for (std::size_t i = 0; i < parts.size() && !exhausted; ++i) {
      Part& part = parts[(seat + i) % parts.size()];
      const std::int64_t wanted = i == 0 ? length : (length + 3) / 4;
      const std::int64_t first = part.next < part.end ? part.next.fetch_add(wanted) : part.end;
      if (first < part.end) return {first, std::min(wanted, part.end - first)};
    }
    exhausted = true;
    return {0, 0};
  }

  std::shared_ptr<const BatchMaker> maker;
  Draft draft;
  std::int64_t size = 0;
  std::int64_t number = 0;
  std::vector<Part> parts;
  std::atomic<bool> exhausted = false;
  std::atomic<bool> dropped = false;
  std::atomic<std::int64_t> filled = 0;
  std::atomic<std::int64_t> nanoseconds = 0;
  std::atomic<bool> ready = false;

  // Under the scheduler's mutex. The earliest sample's error wins, whichever thread is first.
  std::exception_ptr error;
  std::int64_t error_at = 0;
};

// The lock is held for a microsecond, and sleeping on it would take tens.
Scheduler::Lock Scheduler::acquire() {
  for (int attempt = 0; attempt < 500; ++attempt) {
    if (mutex_.try_lock()) return {mutex_, std::adopt_lock};
  }
  return Lock(mutex_);
}

void Scheduler::drop_jobs() {
  for (const auto& job : jobs_) job->exhausted = job->dropped = true;
  jobs_.clear();
}

void Scheduler::restart(std::shared_ptr<const BatchMaker> maker, const Cursor& cursor) {
  const Lock lock = acquire();
  drop_jobs();
  maker->storage().restart(cursor, maker->prefetch());
  maker_ = std::move(maker);
  cursor_ = cursor;
  wake_workers();
}

void Scheduler::stop() {
  Lock lock = acquire();
  drop_jobs();

  maker_ = nullptr;
  changed_.wait(lock, [&] { return working_ == 0; });
}

// A job starts as late as it can, so that it gets the buffer that the caller has just let go.
std::shared_ptr<Scheduler::Job> Scheduler::find_work() {
  if (!jobs_.empty() && !jobs_.back()->exhausted) return jobs_.back();
  if (!maker_ || std::ssize(jobs_) >= maker_->prefetch()) return nullptr;
  const Order& order = maker_->storage().order();
  auto job = std::make_shared<Job>();
  try {
    job->maker = maker_;
    job->number = jobs_started_++;
    job->draft = maker_->start(order.slice(cursor_));
    job->draft.may_stream = trial_.streams(job->number);
    job->size = job->draft.slice.size;
    job->parts = std::vector<Job::Part>(threads_);
    for (int seat = 0; seat < threads_; ++seat) {
      job->parts[seat].next = job->size * seat / threads_;
      job->parts[seat].end = job->size * (seat + 1) / threads_;
    }
  } catch (...) {
    job->error = std::current_exception();
    job->exhausted = job->ready = true;
    changed_.notify_all();
  }
  cursor_ = order.after(cursor_);
  maker_->storage().step(cursor_);
  return jobs_.emplace_back(std::move(job));
}

bool Scheduler::batches_are_quick() const {
  const std::int64_t each = nanoseconds_per_sample_.load(std::memory_order_relaxed);
  // The caller must not wait for the network, where it could not poll, or run a user's function,
  // which a signal could interrupt.
  return threads_ > 1 && each > 0 && maker_ && !maker_->storage().is_remote() &&
         !maker_->plan().calls_user &&
         each * maker_->full_batch() < kQuickBatchNanoseconds * threads_;
}

void Scheduler::wake_workers() {
  // Quick batches are made several to a wake-up.
  if (batches_are_quick() && std::ssize(jobs_) > maker_->prefetch() / 2) return;
  for (int seat = 0; seat < worker_limit(); ++seat) {
    if (!seated_[seat]) spawn(seat);
  }
}

void Scheduler::spawn(int seat) {
  workers_.spawn([self = shared_from_this(), seat] { self->work(seat); });
  seated_[seat] = true;
}

void Scheduler::work(int seat) {
  const auto turn_ends = Clock::now() + 5ms;
  Lock lock = acquire();
  ++working_;
  while (true) {
    // Going back to the pool now and then lets it share its threads with other loaders.
    if (maker_ && Clock::now() > turn_ends) {
      spawn(seat);
      break;
    }
    std::shared_ptr<Job> job = seat < worker_limit() ? find_work() : nullptr;
    if (!job) {
      seated_[seat] = false;
      break;
    }
    lock.unlock();
    while (fill_run(*job, seat)) {
    }
    job = nullptr;
    lock = acquire();
  }
  if (--working_ == 0 && !maker_) changed_.notify_all();
}

bool Scheduler::fill_run(Job& job, int seat) {
  const std::int64_t each = nanoseconds_per_sample_.load(std::memory_order_relaxed);
  const auto run = job.claim(
      seat,
      each == 0 ? 1 : std::clamp<std::int64_t>(kRunNanoseconds / each, 1, BatchMaker::kLongestRun));
  const std::int64_t first = run.first;
  const std::int64_t count = run.second;
  if (count == 0) return false;
  const auto guarded = [&](std::int64_t at, const auto& action) {
    try {
      action();
    } catch (...) {
      const Lock lock = acquire();
      if (job.error && job.error_at < at) return;
      job.error = std::current_exception();
      job.error_at = at;
    }
  };

  const Interruptible interruptible([&job] {
    if (job.dropped) throw CalledOff();
  });
  const auto start = Clock::now();
  StageTimes times;
  guarded(first, [&] { job.maker->fill(job.draft, first, first + count, times); });
  const auto end = Clock::now();
  meter_.add_run(seat, start, end, count, times);
  const std::int64_t measured = std::chrono::nanoseconds(end - start).count() / count + 1;
  // A moving average, which one pause of the thread cannot throw far.
  nanoseconds_per_sample_.store(
      each == 0 ? measured : (3 * each + std::min(measured, 4 * each)) / 4,
      std::memory_order_relaxed);

  job.nanoseconds.fetch_add(measured * count, std::memory_order_relaxed);
  if (job.filled.fetch_add(count) + count < job.size) return true;
  times = {};
  if (!job.error) guarded(job.size, [&] { job.maker->finish(job.draft, times); });
  if (const Plan& plan = job.maker->plan(); plan.changes_batches || !plan.all_plain)
    meter_.add_run(seat, end, Clock::now(), 0, times);
  const Lock lock = acquire();
  trial_.record(job.number, static_cast<double>(job.nanoseconds) / static_cast<double>(job.size));
  job.ready = true;
  changed_.notify_all();
  return false;
}

Scheduler::Result Scheduler::take(const std::function<void()>& poll) {
  Lock lock = acquire();
  auto next_poll = Clock::now() + 50ms;
  while (jobs_.empty() || !jobs_.front()->ready) {
    if (poll && Clock::now() >= next_poll) {
      lock.unlock();
      poll();
      next_poll = Clock::now() + 50ms;
      lock = acquire();
      continue;
    }
    wake_workers();
    if (batches_are_quick()) {
      const std::shared_ptr<Job> job = find_work();
      const std::shared_ptr<Job> wanted = jobs_.front();
      lock.unlock();
      while (job && !wanted->ready && fill_run(*job, threads_ - 1)) {
      }
      for (const auto end = Clock::now() + 100us; !job && !wanted->ready && Clock::now() < end;)
        std::this_thread::yield();
      lock = acquire();
      if (job || wanted->ready) continue;
    }
    changed_.wait_for(lock, 50ms);
  }
  const std::shared_ptr<Job> job = std::move(jobs_.front());
  jobs_.pop_front();
  wake_workers();
  return {std::move(job->draft.batch), std::move(job->draft.skipped), std::move(job->error)};
}

}  // namespace headrace
