#include "loader/schedule/scheduler.h"

#include <utility>

#include "headrace/error.h"
#include "loader/schedule/batch_queue.h"

namespace headrace {

Scheduler::Scheduler(int threads)
    : thread_count_(threads),
      queue_(std::make_shared<BatchQueue>(threads)),
      pause_at_exit_(std::bind_front(&BatchQueue::pause_for_exit, queue_)) {}

Scheduler::~Scheduler() {
  queue_->close();
  try {
    stop();
    for (std::thread& thread : threads_) thread.join();
  } catch (...) {
    // A user's function may never return. Each worker owns all that it still uses.
    for (std::thread& thread : threads_) {
      if (thread.joinable()) thread.detach();
    }
  }
}

void Scheduler::start(std::shared_ptr<BatchSequence> sequence) {
  queue_->start(std::move(sequence));
  if (threads_.empty()) start_threads();
}

void Scheduler::start_threads() {
  threads_.reserve(thread_count_);
  try {
    for (int worker = 0; worker < thread_count_; ++worker) {
      threads_.push_back(start_thread([queue = queue_, worker] { queue->serve(worker); }));
    }
  } catch (const Error&) {
    if (!threads_.empty()) return;
    cancel();
    throw;
  }
}

void Scheduler::notice_next_batch() { queue_->notice_next_batch(); }

void Scheduler::cancel() { queue_->cancel(); }

void Scheduler::stop() {
  queue_->cancel();
  queue_->wait_until_idle();
}

std::function<void()> Scheduler::arrival_listener() const {
  return [weak_queue = std::weak_ptr(queue_)] {
    if (const auto queue = weak_queue.lock()) queue->retry_deferred_runs();
  };
}

Scheduler::Result Scheduler::take(const std::function<void()>& poll) {
  const std::shared_ptr<BatchQueue::Job> job = queue_->take(poll);
  if (job->error) return {.error = job->error};
  return {.finished = std::move(job->batch->result())};
}

std::optional<FinishedBatch> Scheduler::peek() {
  const std::shared_ptr<BatchQueue::Job> job = queue_->peek();
  if (!job || job->error) return std::nullopt;
  return job->batch->result();
}

int Scheduler::prefetch() const { return queue_->prefetch(); }

Meter& Scheduler::meter() { return queue_->meter(); }

}  // namespace headrace
