#include "tools/cli/torch/compare.h"

#include <chrono>
#include <iostream>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>

#include "bench/baselines/libtorch_loader.h"
#include "headrace/error.h"
#include "tools/cli/torch/commands.h"
#include "tools/cli/torch/print.h"

namespace headrace {
namespace {

using trainer::LoaderKind;

// A training run with one loader.
struct Trial {
  std::string loader;
  trainer::TrainResult result;
  double loader_rate = 0;  // Samples a second with no training. 0 for the repeated batch.
};

// Samples a second, over at least `min_seconds`.
double loading_rate(trainer::Batches& batches, double min_seconds) {
  const auto start = std::chrono::steady_clock::now();
  std::int64_t samples = 0;
  std::chrono::duration<double> elapsed{};
  while (elapsed.count() < min_seconds) {
    samples += batches.next().input.size(0);
    elapsed = std::chrono::steady_clock::now() - start;
  }
  return static_cast<double>(samples) / elapsed.count();
}

// The config's run, with no folder, and validation only at its end.
trainer::TrainOptions trial_options(const trainer::Config& config) {
  trainer::TrainOptions options = config.train;
  options.dir.clear();
  options.validate_every = {};
  options.histogram_every = {};
  return options;
}

// Without this, the first loader would pay for LibTorch's start-up and for fresh memory.
void warm_up(const trainer::Experiment& experiment) {
  trainer::TrainOptions options = trial_options(experiment.config());
  options.steps = 2;
  const std::unique_ptr<trainer::Batches> batches = experiment.batches(LoaderKind::kRepeat);
  (void)trainer::train(experiment.model(), experiment.loss(/*training=*/true), *batches, options);
}

Trial run_trial(const trainer::Experiment& experiment, LoaderKind loader, const std::string& name) {
  std::cerr << "Training with data.loader=" << name << '\n';
  const trainer::Model model = experiment.model();
  const std::unique_ptr<trainer::Batches> batches = experiment.batches(loader);
  Trial trial{name, experiment.train_with(model, *batches, trial_options(experiment.config()))};
  if (trial.result.timed_steps == 0) {
    throw ArgumentError("log.warmup leaves no step to time; shorten it");
  }
  if (loader != LoaderKind::kRepeat) {
    (void)loading_rate(*batches, 0.2);  // This uses up the batches that were made ahead.
    trial.loader_rate = loading_rate(*batches, 0.5);
  }
  return trial;
}

nlohmann::ordered_json json_of(const Trial& trial) {
  const trainer::TrainResult& result = trial.result;
  nlohmann::ordered_json json = {
      {"seconds", result.seconds},
      {"steps", result.step},
      {"samples_per_second", static_cast<double>(result.timed_samples) / result.times.total()},
      {"data_wait", result.times.data / result.times.total()},
      {"loss", result.loss}};
  if (trial.loader_rate > 0) json["loader_samples_per_second"] = trial.loader_rate;
  for (const auto& [name, value] : result.validation) json["validation"][name] = value;
  return json;
}

void print_side_by_side(const Trial& libtorch, const Trial& ours, const Trial& repeated) {
  Table table = result_rows({libtorch.result, ours.result, repeated.result});
  table.insert(table.begin(), {"", "LibTorch", "Headrace", "one batch"});
  table.push_back({"loader alone, samples a second", fixed(libtorch.loader_rate, 0),
                   fixed(ours.loader_rate, 0), "-"});
  std::cout << '\n';
  print_table(table);

  const auto speed_up = [&](const Trial& trial) {
    return fixed(libtorch.result.times.total() / trial.result.times.total(), 2, "×");
  };
  std::cout << "\nWith Headrace, training ran " << speed_up(ours)
            << " as fast as with LibTorch's DataLoader.\n";
  std::cout << "With no data loading at all, it would run " << speed_up(repeated) << " as fast.\n";
  std::cout << "That run repeats one batch, so it learns little.\n";
}

}  // namespace

void print_comparison(const trainer::Experiment& experiment, bool json) {
  if (experiment.config().distributed.strategy != trainer::Strategy::kDdp) {
    throw ArgumentError("compare trains one whole model; add distributed=null");
  }
  warm_up(experiment);
  const Trial libtorch = run_trial(experiment, LoaderKind::kLibtorch, "libtorch");
  const Trial ours = run_trial(experiment, LoaderKind::kHeadrace, "headrace");
  const Trial repeated = run_trial(experiment, LoaderKind::kRepeat, "repeat");
  if (!json) {
    print_side_by_side(libtorch, ours, repeated);
    return;
  }
  nlohmann::ordered_json trials;
  for (const Trial* trial : {&libtorch, &ours, &repeated}) trials[trial->loader] = json_of(*trial);
  std::cout << trials.dump(2) << '\n';
}

void compare_command(const TorchArguments& arguments) {
  const trainer::Experiment experiment(trainer::read_config(arguments.source, arguments.rest),
                                       {.baseline = baselines::libtorch_batches});
  print_comparison(experiment, arguments.json);
}

}  // namespace headrace
