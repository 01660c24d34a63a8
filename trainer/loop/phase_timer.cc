#include "trainer/loop/phase_timer.h"

#include <c10/core/impl/VirtualGuardImpl.h>

#include "base/assert.h"

namespace headrace::trainer {
namespace {

// LibTorch's default kind of event holds no time. Later versions have renamed the kind that does.
template <typename Flag = c10::EventFlag>
constexpr Flag timing_flag() {
  if constexpr (requires { Flag::TIMING; }) {
    return Flag::TIMING;
  } else {
    return Flag::BACKEND_DEFAULT;
  }
}

}  // namespace

PhaseTimer::PhaseTimer(at::Device device) : device_(device) {
  if (!device_.is_cpu()) record_event();
}

void PhaseTimer::record_event() {
  const c10::Stream stream = c10::impl::VirtualGuardImpl(device_.type()).getStream(device_);
  events_.emplace_back(device_.type(), timing_flag()).record(stream);
}

void PhaseTimer::end(Phase phase) {
  if (device_.is_cpu()) {
    const Clock::time_point now = Clock::now();
    host_times_.*phase += std::chrono::duration<double>(now - phase_start_).count();
    phase_start_ = now;
  } else {
    record_event();
    phases_.push_back(phase);
  }
}

bool PhaseTimer::is_finished() const { return device_.is_cpu() || events_.back().query(); }

StepTimes PhaseTimer::times() const {
  if (device_.is_cpu()) return host_times_;
  HEADRACE_ASSERT(events_.size() == phases_.size() + 1);
  if (!is_finished()) events_.back().synchronize();
  StepTimes times;
  for (std::size_t i = 0; i < phases_.size(); ++i) {
    const double milliseconds = events_[i].elapsedTime(events_[i + 1]);
    times.*phases_[i] += milliseconds / 1000;
  }
  return times;
}

}  // namespace headrace::trainer
