#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "bindings.h"
#include "gil.h"
#include "headrace/progress.h"

namespace headrace::python {

// Calls Python's `progress`, and its signal handlers, at most twenty times a second.
inline ProgressCallback reporting_to(const nb::callable& progress, WithoutGil& unlocked) {
  using Clock = std::chrono::steady_clock;
  return [&, due = Clock::now()](std::int64_t done, std::int64_t total) mutable {
    if (Clock::now() < due) return;
    unlocked.with_gil([&] {
      check_signals();
      progress(done, total);
    });
    due = Clock::now() + std::chrono::milliseconds(50);
  };
}

inline nb::list to_strs(const std::vector<std::string>& messages) {
  nb::list all;
  for (const std::string& message : messages) all.append(to_str(message, "backslashreplace"));
  return all;
}

}  // namespace headrace::python
