#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <memory>
#include <nlohmann/json.hpp>

#include "harness/compare.h"
#include "tools/commands.h"

namespace headrace {
namespace {

nlohmann::ordered_json as_json(const bench::Comparison& comparison) {
  nlohmann::ordered_json loaders;
  for (const bench::Result& result : comparison.results) {
    if (!result.skipped.empty()) {
      loaders.push_back({{"name", result.name}, {"skipped", result.skipped}});
      continue;
    }
    loaders.push_back({{"name", result.name},
                       {"threads", result.threads},
                       {"samples_per_second", result.rate.median},
                       {"min", result.rate.least},
                       {"max", result.rate.most},
                       {"headrace_ratio", result.ratio},
                       {"first_batch_ms", result.first_batch_ms},
                       {"checked", result.checked}});
  }
  return {{"workload", comparison.workload},
          {"pipeline", comparison.pipeline},
          {"batch_size", comparison.batch_size},
          {"private_memory_mb", comparison.private_memory_mb},
          {"loaders", loaders}};
}

void print_text(const bench::Comparison& comparison) {
  fmt::print("{}, shuffled, in batches of {}\n{}\n\n", comparison.workload, comparison.batch_size,
             printable(comparison.pipeline));
  fmt::print("  {:<26}{:>8}{:>12}{:>24}{:>13}{:>13}\n", "loader", "threads", "samples/s", "spread",
             "Headrace is", "first batch");
  for (const bench::Result& result : comparison.results) {
    if (!result.skipped.empty()) {
      fmt::print("  {:<26}skipped: {}\n", printable(result.name), printable(result.skipped));
      continue;
    }
    fmt::print("  {:<26}{:>8}{:>12.0f}{:>24}{:>12.2f}x{:>10.1f} ms\n", printable(result.name),
               result.threads, result.rate.median,
               fmt::format("{:.0f} to {:.0f}", result.rate.least, result.rate.most), result.ratio,
               result.first_batch_ms);
  }
  fmt::print("\nEvery loader's output was checked. Headrace used {:.0f} MB of private memory.\n\n",
             comparison.private_memory_mb);
}

}  // namespace

void add_bench(CLI::App& app) {
  const auto options = std::make_shared<bench::Options>();
  CLI::App& command =
      *app.add_subcommand("bench", "Measure Headrace beside other loaders and the machine's limit");
  command.footer("Example: headrace bench train.hr --workload augmented");
  command.add_option("FILE", options->file, "A dataset with an image field")->required();
  command
      .add_option("--workload", options->workloads,
                  "augmented or plain for small images, training or validation for photographs "
                  "(default: all that suit the file)")
      ->allow_extra_args(false);
  command.add_option("--batch-size", options->batch_size,
                     "Default: 512 for small images, 50 for photographs");
  command.add_option("--threads", options->threads, "Default: every core");
  command.add_option("--passes", options->passes, "How often each loader is timed, in turn")
      ->capture_default_str()
      ->check(CLI::Range(1, 1000));
  command.add_option("--seconds", options->seconds, "The length of a pass")
      ->capture_default_str()
      ->check(CLI::Range(0.001, 3600.0));
  command
      .add_option("--rival", options->rivals,
                  "The command of another loader's worker; may be repeated")
      ->allow_extra_args(false);
  command.add_flag("--no-baselines", options->no_baselines,
                   "Leave out LibTorch's and PyTorch's loaders");
  const CLI::Option* json = command.add_flag("--json")->description("Print JSON");
  command.callback([options, json] {
    nlohmann::ordered_json workloads;
    bench::compare(*options, [&](const bench::Comparison& comparison) {
      workloads.push_back(as_json(comparison));
      if (!*json) print_text(comparison);
    });
    if (*json) print_json({{"file", options->file}, {"workloads", workloads}});
  });
}

}  // namespace headrace
