#include "headrace/trainer/step.h"

#include <ATen/DeviceAccelerator.h>

#include <chrono>

#include "trainer/step_graph.h"

namespace headrace::trainer {

class TrainingStep::Stopwatch {
 public:
  // Each lap waits for `device`, or a GPU's work would count in a later phase.
  explicit Stopwatch(at::Device device) : device_(device) {}

  double lap() {
    if (!device_.is_cpu()) at::accelerator::synchronizeDevice(device_.index());
    const auto before = std::exchange(last_, std::chrono::steady_clock::now());
    return std::chrono::duration<double>(last_ - before).count();
  }

 private:
  at::Device device_;
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

TrainingStep::TrainingStep(Model model, Loss loss, const OptimizerOptions& optimizer,
                           const StepOptions& options)
    : model_(std::move(model)),
      loss_(std::move(loss)),
      options_(options),
      device_(model_.device()),
      optimizer_(model_.parameters, optimizer) {
  if (options.loss_scale > 0) scaler_.emplace(options.loss_scale, device_);
  if (options.cuda_graph) graph_ = StepGraph::make(device_);
}

TrainingStep::~TrainingStep() = default;

StepResult TrainingStep::operator()(const Example& batch, double factor, bool want_norm) {
  optimizer_.set_factor(factor);
  Stopwatch watch(device_);
  const Example on_device =
      device_.is_cpu() ? batch : Example{batch.input.to(device_), batch.target.to(device_)};
  const double copying = watch.lap();

  StepResult result;
  if (graph_) {
    result = graph_->run(on_device, [this](const Example& fixed) {
      Stopwatch never_waits(at::kCPU);
      return compute(fixed, /*want_norm=*/true, never_waits);
    });
    result.times = {.forward = watch.lap()};
  } else {
    result = compute(on_device, want_norm, watch);
  }
  result.times.data = copying;
  return result;
}

StepResult TrainingStep::compute(const Example& batch, bool want_norm, Stopwatch& watch) {
  StepResult result;
  optimizer_.zero_grad();
  const std::int64_t size = batch.input.size(0);
  const std::int64_t stride = options_.microbatch > 0 ? options_.microbatch : size;
  for (std::int64_t start = 0; start < size; start += stride) {
    const std::int64_t count = std::min(stride, size - start);
    const auto part = [&](const at::Tensor& whole) {
      return count == size ? whole : whole.narrow(0, start, count);
    };
    at::Tensor loss;
    {
      const Autocast autocast(device_, options_.precision);
      loss = loss_(model_.forward(part(batch.input)), part(batch.target));
    }
    if (count != size) loss = loss.mul(static_cast<double>(count) / static_cast<double>(size));
    result.loss = start == 0 ? loss.detach() : result.loss.add(loss.detach());
    result.times.forward += watch.lap();

    (scaler_ ? loss.mul(scaler_->scale()) : loss).backward();
    loss.reset();
    result.times.backward += watch.lap();
  }

  std::optional<at::Tensor> overflow;
  if (scaler_) overflow = scaler_->unscale(optimizer_.gradients());
  if (want_norm || options_.clip_norm > 0) {
    result.gradient_norm = clip_gradients(optimizer_.gradients(), options_.clip_norm);
  }
  optimizer_.step(overflow);
  result.times.optimizer = watch.lap();
  return result;
}

}  // namespace headrace::trainer
