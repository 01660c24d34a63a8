#include <ATen/ops/tensor.h>
#include <c10/core/GradMode.h>

#include <cmath>
#include <numeric>

#include "headrace/trainer/distributed.h"
#include "headrace/trainer/loop.h"

namespace headrace::trainer {
namespace {

void count_hits(const at::Tensor& output, const at::Tensor& target, Evaluation& totals) {
  const std::int64_t classes = output.size(1);
  totals.class_samples.resize(classes);
  totals.class_hits.resize(classes);
  const at::Tensor labels =
      (target.is_floating_point() ? target.argmax(1) : target).cpu().to(at::kLong);
  const at::Tensor best = std::get<1>(output.topk(std::min<std::int64_t>(classes, 5), 1)).cpu();
  const auto label = labels.accessor<std::int64_t, 1>();
  const auto guess = best.accessor<std::int64_t, 2>();
  for (std::int64_t i = 0; i < labels.size(0); ++i) {
    if (label[i] < 0) continue;  // The loss ignores -100, and has refused all others.
    ++totals.class_samples.at(label[i]);
    if (guess[i][0] == label[i]) ++totals.class_hits[label[i]];
    for (std::int64_t k = 0; k < best.size(1); ++k) {
      if (guess[i][k] == label[i]) ++totals.top5_hits;
    }
  }
}

// `totals.loss` is still a sum.
void add_other_ranks(const World& world, Evaluation& totals) {
  totals.loss = world.sum(at::tensor({totals.loss}, at::kDouble)).item<double>();
  std::vector<std::int64_t> counts = {totals.samples, totals.top5_hits};
  counts.insert(counts.end(), totals.class_samples.begin(), totals.class_samples.end());
  counts.insert(counts.end(), totals.class_hits.begin(), totals.class_hits.end());
  const at::Tensor sums = world.sum(at::tensor(counts, at::kLong));
  const auto* sum = sums.data_ptr<std::int64_t>();
  totals.samples = *sum++;
  totals.top5_hits = *sum++;
  for (std::int64_t& count : totals.class_samples) count = *sum++;
  for (std::int64_t& count : totals.class_hits) count = *sum++;
}

}  // namespace

Scalars Evaluation::scalars() const {
  if (class_samples.empty()) return {{"loss", loss}};
  const double count = std::accumulate(class_samples.begin(), class_samples.end(), 0.0);
  return {{"loss", loss},
          {"perplexity", std::exp(loss)},
          {"top1", std::accumulate(class_hits.begin(), class_hits.end(), 0.0) / count},
          {"top5", static_cast<double>(top5_hits) / count}};
}

Evaluation evaluate(const Model& model, const Loss& loss, Batches& batches, bool classify,
                    DType precision, const std::function<bool(const at::Tensor&)>& observe) {
  const at::Device device = model.device();
  const c10::NoGradGuard no_grad;
  const Autocast autocast(device, precision);
  model.set_training(false);
  Evaluation totals;
  const World* world = model.parallel != nullptr ? &model.parallel->world() : nullptr;
  for (std::int64_t i = 0; i < batches.size(); ++i) {
    const Example batch = batches.next();
    const std::int64_t real = batch.input.size(0) - batch.padding;
    const at::Tensor target = batch.target.to(device).narrow(0, 0, real);
    const at::Tensor output = model.forward(batch.input.to(device)).narrow(0, 0, real);
    if (real > 0) totals.loss += loss(output, target).item<double>() * static_cast<double>(real);
    totals.samples += real;
    if (classify) count_hits(output, target, totals);
    if (!observe) continue;
    const bool stop = !observe(output);
    if (world != nullptr ? world->any(stop) : stop) break;
  }
  if (world != nullptr) add_other_ranks(*world, totals);
  totals.loss /= static_cast<double>(totals.samples);
  return totals;
}

}  // namespace headrace::trainer
