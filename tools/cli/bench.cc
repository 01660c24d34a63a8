#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <memory>
#include <nlohmann/json.hpp>

#include "bench/harness/compare.h"
#include "formats/in_place/open.h"
#include "tools/cli/commands.h"
#include "tools/cli/source_options.h"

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
    if (result.cpu_us > 0) loaders.back()["cpu_us_per_sample"] = result.cpu_us;
    if (result.memory_mb > 0) loaders.back()["private_memory_mb"] = result.memory_mb;
  }
  const LoaderStats& stats = comparison.stats;
  return {{"workload", comparison.workload},
          {"pipeline", comparison.pipeline},
          {"batch_size", comparison.batch_size},
          {"loaders", loaders},
          {"stats",
           {{"samples", stats.samples},
            {"read_seconds", stats.read_seconds},
            {"decode_seconds", stats.decode_seconds},
            {"transform_seconds", stats.transform_seconds},
            {"wait_seconds", stats.wait_seconds},
            {"elapsed_seconds", stats.elapsed_seconds},
            {"bottleneck", stats.bottleneck},
            {"verdict", stats.verdict}}}};
}

void print_text(const bench::Comparison& comparison) {
  fmt::print("{}, shuffled, in batches of {}\n{}\n\n", comparison.workload, comparison.batch_size,
             printable(comparison.pipeline));
  fmt::print("  {:<26}{:>8}{:>12}{:>24}{:>13}{:>13}{:>14}{:>9}\n", "loader", "threads", "samples/s",
             "spread", "Headrace is", "first batch", "CPU a sample", "memory");
  for (const bench::Result& result : comparison.results) {
    if (!result.skipped.empty()) {
      fmt::print("  {:<26}skipped: {}\n", printable(result.name), printable(result.skipped));
      continue;
    }
    fmt::print("  {:<26}{:>8}{:>12.0f}{:>24}{:>12.2f}x{:>10.1f} ms{:>14}{:>9}\n",
               printable(result.name), result.threads, result.rate.median,
               fmt::format("{:.0f} to {:.0f}", result.rate.least, result.rate.most), result.ratio,
               result.first_batch_ms,
               result.cpu_us > 0 ? fmt::format("{:.2f} us", result.cpu_us) : "-",
               result.memory_mb > 0 ? fmt::format("{:.0f} MB", result.memory_mb) : "-");
  }
  fmt::print("\nEvery loader's output was checked.\n");
  const LoaderStats& stats = comparison.stats;
  const double scale = 1e6 / static_cast<double>(stats.samples);
  fmt::print(
      "Microseconds a sample: reading {:.2f}, decoding {:.2f}, transforms {:.2f}, waiting "
      "{:.2f}.\n{}\n\n",
      scale * stats.read_seconds, scale * stats.decode_seconds, scale * stats.transform_seconds,
      scale * stats.wait_seconds, stats.verdict);
}

}  // namespace

void add_bench(CLI::App& app) {
  const auto options = std::make_shared<bench::Options>();
  CLI::App& command =
      add_command(app, "bench", "Measure Headrace beside other loaders and the machine's limit",
                  "train.hr --workload augmented");
  command.add_option("FILE", options->file, "A dataset with an image field")->required();
  command
      .add_option("--workload", options->workloads,
                  "augmented or plain for small images, training or validation for photographs "
                  "(default: all that suit the file)")
      ->allow_extra_args(false)
      ->check(CLI::IsMember({"augmented", "plain", "training", "validation"}));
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
  command
      .add_option("--step-ms", options->step_ms,
                  "Your model's time for a batch, which every loader's loop then sleeps")
      ->check(CLI::Range(0.0, 60'000.0));
  command.add_option("--trace", options->trace,
                     "Save a Chrome trace of the first workload to this file");
  const auto json = std::make_shared<bool>();
  add_json_flag(command, *json);
  command.callback([options, json, with_source_options = add_source_options(command)] {
    options->source = with_source_options({});
    const Dataset dataset = open_dataset({{options->file}}, options->source, Caller::kCommand);
    nlohmann::ordered_json workloads;
    bench::compare(dataset, *options, [&](const bench::Comparison& comparison) {
      workloads.push_back(as_json(comparison));
      if (!*json) print_text(comparison);
      std::fflush(stdout);  // The next workload may take minutes.
    });
    if (*json) print_json({{"path", options->file}, {"workloads", workloads}});
  });
}

}  // namespace headrace
