#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <iostream>

#include "headrace/trainer/tracker.h"

namespace headrace::trainer {
namespace {

using Clock = std::chrono::steady_clock;

class LogTracker : public Tracker {
 public:
  void start(const std::string& /*config*/, std::int64_t step, std::int64_t steps) override {
    first_step_ = step;
    steps_ = steps;
    started_ = Clock::now();
  }

  void scalars(std::int64_t step, const Scalars& values) override {
    if (const auto loss = std::ranges::find(values, "loss", &Scalars::value_type::first);
        terminal_ && loss != values.end()) {
      loss_ = fmt::format("  loss {:.4g}", loss->second);
      return;
    }
    std::string line = fmt::format("step {}/{}", step, steps_);
    for (const auto& [name, value] : values) {
      std::string_view shown = name;
      if (shown.starts_with("time/")) shown.remove_prefix(5);
      line += value >= 1e4 && value < 1e9 ? fmt::format("  {} {:.0f}", shown, value)
                                          : fmt::format("  {} {:.4g}", shown, value);
    }
    draw(line + "\n");
  }

  void progress(std::int64_t step) override {
    if (!terminal_ || Clock::now() - drawn_ < std::chrono::milliseconds(100)) return;
    drawn_ = Clock::now();
    const auto left = static_cast<std::int64_t>(
        std::chrono::duration<double>(drawn_ - started_).count() /
        static_cast<double>(step - first_step_) * static_cast<double>(steps_ - step));
    std::string line =
        fmt::format("[{:<24}] {}/{}  {}:{:02}:{:02} left{}", std::string(24 * step / steps_, '='),
                    step, steps_, left / 3600, left / 60 % 60, left % 60, loss_);
    // A line that wraps cannot be drawn over.
    if (winsize size{}; ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0) {
      line = line.substr(0, size.ws_col - 1);
    }
    draw(line);
  }

  void finish(std::int64_t /*step*/, Outcome /*outcome*/, const Scalars& /*summary*/) override {
    draw("");
  }

 private:
  void draw(const std::string& text) const {
    std::cout << (terminal_ ? "\r\033[K" : "") << text << std::flush;
  }

  bool terminal_ = isatty(STDOUT_FILENO) != 0;
  std::int64_t first_step_ = 0;
  std::int64_t steps_ = 1;
  Clock::time_point started_;
  Clock::time_point drawn_;
  std::string loss_;
};

}  // namespace

std::shared_ptr<Tracker> log_tracker() { return std::make_shared<LogTracker>(); }

}  // namespace headrace::trainer
