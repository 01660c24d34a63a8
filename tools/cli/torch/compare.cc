#include <iostream>
#include <nlohmann/json.hpp>

#include "tools/cli/torch/commands.h"
#include "tools/cli/torch/print.h"

namespace headrace {
namespace {

void print_json(const std::vector<trainer::Trial>& trials) {
  nlohmann::ordered_json json;
  for (const trainer::Trial& trial : trials) {
    const trainer::TrainResult& result = trial.result;
    nlohmann::ordered_json& row = json[trial.loader];
    row = {{"seconds", result.seconds},
           {"steps", result.step},
           {"samples_per_second", static_cast<double>(result.timed_samples) / result.times.total()},
           {"data_wait", result.times.data / result.times.total()},
           {"loss", result.loss}};
    if (trial.loader_rate > 0) row["loader_samples_per_second"] = trial.loader_rate;
    for (const auto& [name, value] : result.validation) row["validation"][name] = value;
  }
  std::cout << json.dump(2) << '\n';
}

}  // namespace

void print_comparison(const trainer::Experiment& experiment, bool json) {
  const std::vector<trainer::Trial> trials = experiment.compare([](const std::string& loader) {
    std::cerr << "Training with data.loader=" << loader << '\n';
  });
  if (json) return print_json(trials);

  const trainer::Trial& theirs = trials[0];
  const trainer::Trial& ours = trials[1];
  Table table = result_rows({theirs.result, ours.result, trials[2].result});
  table.insert(table.begin(), {"", "LibTorch", "Headrace", "one batch"});
  table.push_back({"loader alone, samples a second", fixed(theirs.loader_rate, 0),
                   fixed(ours.loader_rate, 0), "-"});
  std::cout << '\n';
  print_table(table);
  const double baseline = theirs.result.times.total();
  std::cout << "\nWith Headrace, training ran at " << fixed(baseline / ours.result.times.total(), 2)
            << " times the speed of LibTorch's DataLoader.\nThe ceiling, which repeats one batch "
            << "and so learns little, is " << fixed(baseline / trials[2].result.times.total(), 2)
            << " times.\n";
}

void compare_command(const TorchArguments& arguments) {
  print_comparison({trainer::read_config(arguments.source, arguments.rest),
                    trainer::Experiment::Purpose::kTrain},
                   arguments.json);
}

}  // namespace headrace
