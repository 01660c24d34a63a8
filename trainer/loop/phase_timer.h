#pragma once

#include <c10/core/Event.h>

#include <chrono>
#include <vector>

#include "headrace/trainer/step.h"

namespace headrace::trainer {

// Times the phases of one step, from its construction on.
//
// A GPU runs behind the thread that launches its kernels, so the host's clock would time only the
// launches. There, each phase ends in an event on the current stream, and the device notes when it
// gets that far. Only times() waits for it.
class PhaseTimer {
 public:
  using Phase = double StepTimes::*;

  explicit PhaseTimer(at::Device device);

  // Adds the time since the last call to `phase`.
  void end(Phase phase);

  // Whether the device has done all that was launched before the last call of end().
  [[nodiscard]] bool is_finished() const;

  // Waits until is_finished().
  [[nodiscard]] StepTimes times() const;

 private:
  using Clock = std::chrono::steady_clock;

  void record_event();

  at::Device device_;

  // On a CPU.
  Clock::time_point phase_start_ = Clock::now();
  StepTimes host_times_;

  // On a GPU. phases_[i] lasts from events_[i] to events_[i + 1].
  std::vector<c10::Event> events_;
  std::vector<Phase> phases_;
};

}  // namespace headrace::trainer
