#pragma once

#include <functional>
#include <memory>

#include "headrace/trainer/step.h"

namespace headrace::trainer {

// Captures a step as a CUDA graph after a few ordinary ones, and replays it from then on.
// A batch of another shape, such as an epoch's last, takes an ordinary step.
class StepGraph {
 public:
  using Compute = std::function<StepResult(const Example&)>;

  // Throws ArgumentError unless `device` is a GPU.
  [[nodiscard]] static std::unique_ptr<StepGraph> make(at::Device device);
  virtual ~StepGraph() = default;

  // `compute` must do the same each time, and never wait for the device.
  virtual StepResult run(const Example& batch, const Compute& compute) = 0;
};

}  // namespace headrace::trainer
