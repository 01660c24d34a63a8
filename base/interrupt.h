#pragma once

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <functional>
#include <thread>
#include <utility>

namespace headrace {

// What a check throws to end work that nobody wants any more. It is no Error, and never shown.
struct Cancelled : std::exception {};

// While it lives, this thread's waits on the network call `check` several times a second. To end
// the wait, `check` throws. The innermost one applies.
class Interruptible {
 public:
  explicit Interruptible(std::function<void()> check)
      : check_(std::move(check)), outer_(std::exchange(innermost(), this)) {}
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible() { innermost() = outer_; }

  // The longest that a wait should go between checks.
  static constexpr std::chrono::milliseconds kPeriod{50};

  static void check() {
    if (innermost() != nullptr) innermost()->check_();
  }

 private:
  static Interruptible*& innermost() {
    thread_local Interruptible* current = nullptr;
    return current;
  }

  std::function<void()> check_;
  Interruptible* outer_;
};

// A lock that may be held across a wait on the network. Waiting for it can be interrupted, and a
// forked child takes it over from its parent.
class InterruptibleMutex {
 public:
  void lock() {
    const pid_t self = getpid();
    while (holder_.exchange(self) == self) {
      Interruptible::check();
      std::this_thread::sleep_for(std::chrono::microseconds(500));
    }
  }
  void unlock() { holder_ = 0; }

 private:
  std::atomic<pid_t> holder_ = 0;
};

}  // namespace headrace
