#pragma once

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>

#include "headrace/progress.h"

namespace headrace {

// The progress of a command or a training run. On a terminal it is a bar that is drawn over, and
// erased at the end. In a log it is a line every ten seconds. Use it from one thread at a time.
class ProgressBar {
 public:
  // `unit` is what is counted, such as "samples". `first` is the count from which work resumes.
  explicit ProgressBar(std::string unit, std::FILE* stream = stderr, std::int64_t first = 0);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { erase(); }

  [[nodiscard]] bool is_on_terminal() const { return is_on_terminal_; }
  [[nodiscard]] double elapsed_seconds() const;

  // `total` is 0 if it is unknown. Cheap enough to call for each sample.
  void update(std::int64_t done, std::int64_t total, std::string_view suffix = {});

  // Calls update(). Valid while this bar lives.
  [[nodiscard]] ProgressCallback callback();

  // Makes room for other output. The next update() draws the bar again.
  void erase();

 private:
  std::string unit_;
  std::FILE* stream_;
  std::int64_t first_;
  bool is_on_terminal_;
  bool is_drawn_ = false;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  double next_update_seconds_;
};

}  // namespace headrace
