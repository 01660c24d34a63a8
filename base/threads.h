#pragma once

// How our threads start, and what happens to them when the process forks or exits.

#include <chrono>
#include <functional>
#include <thread>

namespace headrace {

// Starts a thread that may run on all of this process's cores, even if OpenMP has bound the caller
// to one. Throws Error if the system refuses.
std::thread start_thread(std::function<void()> body);

// Remembers which process made it. A forked child has its parent's objects, but not their threads,
// and their locks may be held for ever. So the child must neither use nor destroy such an object.
class HomeProcess {
 public:
  HomeProcess();

  // Whether this process is a fork of the one that made the object.
  [[nodiscard]] bool is_inherited() const;

  // Throws Error if it is. `object` is the word for it, such as "loader".
  void refuse_if_inherited(const char* object) const;

 private:
  int forks_;
};

// If the process exits while this object lives, `pause` is called before the libraries' static
// objects are destroyed. It should bring its threads to rest, and give up at `deadline`.
class ExitHook {
 public:
  using Pause = std::function<void(std::chrono::steady_clock::time_point deadline)>;

  explicit ExitHook(Pause pause);
  ExitHook(const ExitHook&) = delete;
  ExitHook& operator=(const ExitHook&) = delete;
  ~ExitHook();

  // Whether this thread may set paused threads to work again, because it needs their results. The
  // exiting thread may at once. Any other may once the exit has gone on for so long that it is
  // probably waiting for that thread. Requires that `pause` has been called.
  [[nodiscard]] static bool may_end_pause();

 private:
  HomeProcess home_;
  Pause pause_;
};

}  // namespace headrace
