#include "headrace/trainer/step.h"

#include <ATen/DeviceAccelerator.h>

#include <ATen/ops/tensor.h>

#include <algorithm>
#include <chrono>

#include "headrace/error.h"
#include "headrace/trainer/distributed.h"
#include "trainer/loop/step_graph.h"

namespace headrace::trainer {
namespace {

at::Tensor rows_of(const at::Tensor& whole, std::int64_t first, std::int64_t count) {
  return count == whole.size(0) ? whole : whole.narrow(0, first, count);
}

}  // namespace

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
  if (options.loss_scale > 0) {
    // Beside the gradients, which may be offloaded.
    scaler_.emplace(options.loss_scale,
                    model_.parallel != nullptr ? model_.parameters[0].second.device() : device_);
  }
  if (options.cuda_graph && model_.parallel != nullptr) {
    throw ArgumentError("train.cuda_graph is for one process under ddp; turn it off");
  }
  if (options.cuda_graph) graph_ = StepGraph::make(device_);
}

TrainingStep::~TrainingStep() = default;

StepResult TrainingStep::operator()(const Example& batch, double factor, bool want_norm,
                                    bool stop) {
  optimizer_.set_factor(factor);
  Stopwatch watch(device_);
  const Example on_device =
      device_.is_cpu() ? batch
                       : Example{batch.input.to(device_), batch.target.to(device_), batch.padding};
  const double copying = watch.lap();

  StepResult result;
  if (graph_) {
    result = graph_->run(on_device, [this](const Example& fixed) {
      Stopwatch never_waits(at::kCPU);
      return compute(fixed, /*want_norm=*/true, /*stop=*/false, never_waits);
    });
    result.times = {.forward = watch.lap()};
    result.samples = batch.input.size(0);
    result.stop = stop;
  } else {
    result = compute(on_device, want_norm, stop, watch);
  }
  result.times.data = copying;
  return result;
}

StepResult TrainingStep::compute(const Example& batch, bool want_norm, bool stop,
                                 Stopwatch& watch) {
  Parallel* const parallel = model_.parallel;
  const std::int64_t size = batch.input.size(0);
  const std::int64_t stride = options_.microbatch > 0 ? options_.microbatch : size;
  StepResult result{.samples = size - batch.padding, .stop = stop};
  std::function<at::Tensor()> totals;
  optimizer_.zero_grad();
  for (std::int64_t start = 0; start < size; start += stride) {
    const std::int64_t count = std::min(stride, size - start);
    const std::int64_t real = std::clamp<std::int64_t>(result.samples - start, 0, count);
    at::Tensor loss;
    {
      // Padding goes through the model too, since the other ranks wait for this one's passes.
      const std::int64_t judged = real > 0 ? real : count;
      const Autocast autocast(device_, options_.precision);
      const at::Tensor output = model_.forward(rows_of(batch.input, start, count));
      loss = loss_(judged == count ? output : rows_of(output, 0, judged),
                   rows_of(batch.target, start, judged));
    }
    if (real != size) loss = loss.mul(static_cast<double>(real) / static_cast<double>(size));
    result.loss = start == 0 ? loss.detach() : result.loss.add(loss.detach());
    const bool last = start + count == size;
    if (parallel != nullptr && last) {  // All that the ranks must agree on, behind the last pass.
      totals = parallel->world().start_sum(at::tensor(
          {result.loss.item<double>(), static_cast<double>(result.samples), stop ? 1.0 : 0.0},
          at::kDouble));
    }
    result.times.forward += watch.lap();

    if (scaler_) loss = loss.mul(scaler_->scale());
    parallel != nullptr ? parallel->backward(loss, last) : loss.backward();
    loss.reset();
    result.times.backward += watch.lap();
  }

  std::int64_t ranks = 1;
  if (parallel != nullptr) {
    const at::Tensor sums = totals();
    ranks = parallel->world().size();
    result.loss = sums[0].div(ranks);
    result.samples = std::llround(sums.data_ptr<double>()[1]);
    result.stop = sums.data_ptr<double>()[2] > 0;
  }
  if (result.samples != ranks * size) {  // The means have counted the padding.
    const double factor = static_cast<double>(ranks * size) / static_cast<double>(result.samples);
    result.loss = result.loss.mul(factor);
    for (const at::Tensor& gradient : optimizer_.gradients()) gradient.mul_(factor);
  }
  update(result, want_norm);
  result.times.optimizer = watch.lap();
  return result;
}

void TrainingStep::update(StepResult& result, bool want_norm) {
  Parallel* const parallel = model_.parallel;
  std::optional<at::Tensor> overflow;
  if (scaler_) {
    std::function<bool(bool)> on_any_rank;
    if (parallel != nullptr) on_any_rank = [&](bool here) { return parallel->world().any(here); };
    overflow = scaler_->unscale(optimizer_.gradients(), on_any_rank);
  }
  if (want_norm || options_.clip_norm > 0) {
    result.grad_norm = parallel != nullptr
                           ? parallel->clip_gradients(options_.clip_norm)
                           : clip_gradients(optimizer_.gradients(), options_.clip_norm);
  }
  optimizer_.step(overflow);
  if (parallel != nullptr) parallel->share_update();
}

}  // namespace headrace::trainer
