#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <optional>

#include "base/progress_bar.h"
#include "headrace/trainer/tracker.h"

namespace headrace::trainer {
namespace {

std::string log_entry(std::string_view name, double value) {
  constexpr std::string_view kTimePrefix = "time/";
  if (name.starts_with(kTimePrefix)) name.remove_prefix(kTimePrefix.size());
  if (value >= 1e4 && value < 1e9) return fmt::format("  {} {:.0f}", name, value);  // No exponent.
  return fmt::format("  {} {:.4g}", name, value);
}

class LogTracker : public Tracker {
 public:
  void start(const std::string& /*config*/, std::int64_t step, std::int64_t steps) override {
    steps_ = steps;
    bar_.emplace("steps", stdout, step);
  }

  void scalars(std::int64_t step, const Scalars& values) override {
    // On a terminal, the training loss goes beside the bar. Only validation gets a line.
    const auto loss = std::ranges::find(values, "loss", &Scalars::value_type::first);
    if (has_bar() && loss != values.end()) {
      loss_ = fmt::format("  loss {:.4g}", loss->second);
      return;
    }
    std::string line = fmt::format("step {}/{}", step, steps_);
    for (const auto& [name, value] : values) line += log_entry(name, value);
    if (bar_) bar_->erase();
    std::cout << line << '\n' << std::flush;
  }

  void progress(std::int64_t step) override {
    if (has_bar()) bar_->update(step, steps_, loss_);
  }

  void finish(std::int64_t /*step*/, Outcome /*outcome*/, const Scalars& /*summary*/) override {
    bar_.reset();
  }

 private:
  [[nodiscard]] bool has_bar() const { return bar_ && bar_->is_on_terminal(); }

  std::optional<ProgressBar> bar_;
  std::int64_t steps_ = 1;
  std::string loss_;
};

}  // namespace

std::shared_ptr<Tracker> log_tracker() { return std::make_shared<LogTracker>(); }

}  // namespace headrace::trainer
