#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <string>
#include <vector>

#include "headrace/loader.h"

namespace headrace {

// Parts of a run. The rest of it counts as transforms.
struct StageTimes {
  std::chrono::nanoseconds read{};
  std::chrono::nanoseconds decode{};
  std::chrono::nanoseconds lambdas{};
};

// Where a loader's time goes. Any thread may add a run; all else is for the loader's caller.
class Meter {
 public:
  using Time = std::chrono::steady_clock::time_point;

  void add_run(int seat, Time start, Time end, std::int64_t samples, const StageTimes& times);

  // A wait that was interrupted goes on until its batch comes.
  void begin_wait() { asked_ = asked_.value_or(Time::clock::now()); }
  void add_batch(std::int64_t samples, const std::vector<std::string>& skipped);

  // `options` and `large_reads` say which advice is still open.
  [[nodiscard]] LoaderStats stats(const LoaderOptions& options, bool large_reads) const;

  void start_trace();
  std::string stop_trace();

 private:
  struct Span {
    int seat;  // -1 for the caller's wait.
    Time start;
    Time end;
    std::int64_t samples;
    StageTimes times;
  };
  void trace(const Span& span);

  std::atomic<std::int64_t> read_ = 0;
  std::atomic<std::int64_t> decode_ = 0;
  std::atomic<std::int64_t> lambdas_ = 0;
  std::atomic<std::int64_t> all_ = 0;

  LoaderStats handed_over_;
  Time first_batch_;
  std::optional<Time> asked_;

  std::atomic<bool> tracing_ = false;
  std::mutex mutex_;
  std::vector<Span> spans_;
};

}  // namespace headrace
