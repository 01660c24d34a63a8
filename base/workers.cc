#include "base/workers.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

#include "headrace/error.h"

namespace headrace {

struct Workers::Queue {
  void run_tasks() {
    std::unique_lock lock(mutex);
    while (true) {
      ++idle;
      went_idle.notify_all();
      has_task.wait(lock, [&] { return closed || !tasks.empty(); });
      if (tasks.empty()) return;
      --idle;
      std::function<void()> task = std::move(tasks.front());
      tasks.pop_front();
      lock.unlock();
      task();
      task = nullptr;  // Outside the lock, since it may own the Workers.
      lock.lock();
    }
  }

  void wait_until_idle(std::chrono::steady_clock::time_point deadline) {
    std::unique_lock lock(mutex);
    went_idle.wait_until(lock, deadline, [&] { return tasks.empty() && idle == started; });
  }

  std::mutex mutex;  // Guards all below.
  std::condition_variable has_task;
  std::condition_variable went_idle;
  std::deque<std::function<void()>> tasks;
  int max_threads = 0;
  int started = 0;
  int idle = 0;
  bool closed = false;
};

Workers::Workers(int threads)
    : queue_(std::make_shared<Queue>()),
      finish_tasks_at_exit_(std::bind_front(&Queue::wait_until_idle, queue_)) {
  queue_->max_threads = threads;
}

Workers::~Workers() {
  if (home_.is_inherited()) return;
  const std::scoped_lock lock(queue_->mutex);
  queue_->closed = true;
  queue_->has_task.notify_all();
}

void Workers::spawn(std::function<void()> task) {
  const std::scoped_lock lock(queue_->mutex);
  const bool all_are_busy = queue_->idle <= std::ssize(queue_->tasks);
  if (all_are_busy && queue_->started < queue_->max_threads) {
    try {
      start_thread([queue = queue_] { queue->run_tasks(); }).detach();
      ++queue_->started;
    } catch (const Error&) {
      if (queue_->started == 0) throw;
      queue_->max_threads = queue_->started;
    }
  }
  queue_->tasks.push_back(std::move(task));
  queue_->has_task.notify_one();
}

}  // namespace headrace
