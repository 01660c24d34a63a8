#pragma once

#include <chrono>
#include <functional>
#include <utility>

namespace headrace {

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

}  // namespace headrace
