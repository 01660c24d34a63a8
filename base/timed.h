#pragma once

#include <chrono>

namespace headrace {

// Adds its lifetime to a total.
class Timed {
 public:
  explicit Timed(std::chrono::nanoseconds& total) : total_(total) {}
  Timed(const Timed&) = delete;
  Timed& operator=(const Timed&) = delete;
  ~Timed() { total_ += std::chrono::steady_clock::now() - start_; }

 private:
  std::chrono::nanoseconds& total_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace headrace
