#include <atomic>
#include <csignal>
#include <iostream>

#include "tools/cli/torch/commands.h"
#include "tools/cli/torch/print.h"

namespace headrace {
namespace {

std::atomic<int> received_signal = 0;

// A second Ctrl-C ends the process at once. A second SIGTERM does not, as launchers send several.
void catch_signals() {
  for (const int signal : {SIGINT, SIGTERM}) {
    struct sigaction action{};
    action.sa_handler = [](int number) { received_signal = number; };
    action.sa_flags = SA_RESTART | (signal == SIGINT ? SA_RESETHAND : 0);
    sigaction(signal, &action, nullptr);
  }
  // A reader of the log that goes away must not end the run.
  (void)std::signal(SIGPIPE, SIG_IGN);
}

}  // namespace

int train_command(const TorchArguments& arguments) {
  const trainer::Experiment experiment(trainer::read_config(arguments.source, arguments.rest),
                                       trainer::Experiment::Purpose::kTrain,
                                       /*join=*/!arguments.validate_only);
  const bool speaks = experiment.ranks().rank == 0;
  const trainer::Model model = experiment.model();
  if (speaks) std::cout << experiment.describe(model) << std::flush;
  if (arguments.validate_only) {
    std::cout << experiment.dry_run(model) << "The config, the data and one step are valid.\n";
    return 0;
  }

  catch_signals();
  const trainer::TrainResult result = experiment.train(model, [] { return received_signal != 0; });
  const std::string dir = experiment.config().train.dir;
  const bool interrupted = result.outcome == trainer::Outcome::kInterrupted;
  // The signal may have gone to another rank alone.
  const int signal = received_signal != 0 ? received_signal.load() : SIGTERM;
  if (!speaks) return interrupted ? signal : 0;
  if (interrupted) {
    std::cerr << "Saved step " << result.step << " in " << dir << ". The same command resumes.\n";
    return signal;
  }
  if (result.seconds > 0) {
    std::cout << '\n';
    print_table(result_rows({result}));
  }
  std::cout << "\nThe run in " << dir << (result.seconds > 0 ? " is" : " is already")
            << " complete, at step " << result.step << ".\n";
  return 0;
}

}  // namespace headrace
