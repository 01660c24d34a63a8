#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <string>

#include "headrace/progress.h"

namespace headrace {

// On stderr: a bar on a terminal, else a line every ten seconds.
class Progress {
 public:
  explicit Progress(const char* unit = "samples") : unit_(unit) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (terminal_) std::fputs("\r\033[K", stderr);
  }

  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(Clock::now() - start_).count();
  }

  // Valid while this lives.
  [[nodiscard]] ProgressCallback callback() {
    return [this](std::int64_t done, std::int64_t total) { show(done, total); };
  }

 private:
  void show(std::int64_t done, std::int64_t total) {
    const double now = seconds();
    if (now < next_ && (done != total || !terminal_)) return;
    next_ = now + (terminal_ ? 0.1 : 10);
    const double rate = static_cast<double>(done) / now;
    std::string line = fmt::format("{} {}, {:.0f} a second", done, unit_, rate);
    if (total >= done && done > 0) {
      line = fmt::format("[{:<24}] {} of {} {}, {:.0f} s left", std::string(24 * done / total, '='),
                         done, total, unit_, static_cast<double>(total - done) / rate);
    }
    std::fputs((terminal_ ? "\r" + line + "\033[K" : line + "\n").c_str(), stderr);
  }

  using Clock = std::chrono::steady_clock;
  const char* unit_;
  bool terminal_ = isatty(STDERR_FILENO) != 0;
  Clock::time_point start_ = Clock::now();
  double next_ = terminal_ ? 0 : 1;
};

}  // namespace headrace
