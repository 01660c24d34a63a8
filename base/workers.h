#pragma once

#include <functional>
#include <memory>

#include "base/threads.h"

namespace headrace {

// Runs tasks in the background, in the order given, on up to `threads` threads of its own. Threads
// start when there is work for them, and end after this object and its last task.
class Workers {
 public:
  explicit Workers(int threads);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  // `task` must not throw. It may outlive this object, so it must own what it uses.
  // Throws Error if the system refuses even one thread.
  void spawn(std::function<void()> task);

  [[nodiscard]] const HomeProcess& home() const { return home_; }

 private:
  struct Queue;

  HomeProcess home_;
  std::shared_ptr<Queue> queue_;
  ExitHook finish_tasks_at_exit_;
};

}  // namespace headrace
