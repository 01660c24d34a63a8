#include <iostream>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "tools/cli/cli.h"
#include "tools/cli/torch/commands.h"
#include "tools/cli/torch/print.h"

namespace headrace {

void eval_command(const TorchArguments& arguments) {
  if (!arguments.output.empty()) check_replaceable(arguments.output, arguments.overwrite);
  const trainer::Trained trained = trainer::find_trained(arguments.source, arguments.rest);
  const trainer::Experiment experiment(trained.config, trainer::Experiment::Purpose::kEvaluate,
                                       /*join=*/true);
  at::Tensor outputs;
  const trainer::Evaluation result = experiment.evaluate(
      experiment.model(trained.weights), arguments.output.empty() ? nullptr : &outputs);
  if (experiment.ranks().rank != 0) return;
  if (outputs.defined()) trainer::TensorFile{{{"outputs", outputs}}}.write(arguments.output);

  nlohmann::ordered_json json = {{"weights", trained.origin}, {"samples", result.samples}};
  for (const auto& [name, value] : result.scalars()) json[name] = value;
  Table classes = {{"class", "samples", "accuracy"}};
  const std::vector<std::string>& names = experiment.split().classes();
  for (std::size_t label = 0; label < result.class_samples.size(); ++label) {
    const std::int64_t samples = result.class_samples[label];
    if (samples == 0) continue;
    const std::string name = label < names.size() ? names[label] : std::to_string(label);
    const double accuracy =
        static_cast<double>(result.class_hits[label]) / static_cast<double>(samples);
    classes.push_back({printable(name), std::to_string(samples), fixed(100 * accuracy, 2, "%")});
    json["classes"].push_back(
        {{"label", label}, {"name", name}, {"samples", samples}, {"top1", accuracy}});
  }

  if (arguments.json) {
    std::cout << json.dump(2, ' ', false, nlohmann::ordered_json::error_handler_t::replace) << '\n';
    return;
  }
  std::cout << trained.origin << ", on " << result.samples << " samples\n\n";
  print_table(evaluation_rows(result.scalars()));
  if (classes.size() > 1) {
    std::cout << '\n';
    print_table(classes);
  }
}

}  // namespace headrace
