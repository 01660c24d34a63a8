#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "base/progress_bar.h"
#include "headrace/inspect.h"
#include "tools/cli/commands.h"

namespace headrace {

void add_extract(CLI::App& app) {
  CLI::App& command =
      add_command(app, "extract", "Give the original files and labels back", "train.hr photos");
  const CLI::Option* file =
      command.add_option("FILE", "The dataset: a file, a folder or a pattern")->required();
  const CLI::Option* folder = command.add_option("DIR", "A new or empty folder")->required();
  command.callback([file, folder] {
    const Dataset dataset(file->as<std::string>());
    extract(dataset, folder->as<std::string>(), ProgressBar("samples").callback());
    fmt::print("{}: {} samples, listed in manifest.jsonl\n", printable(folder->as<std::string>()),
               dataset.size());
  });
}

}  // namespace headrace
