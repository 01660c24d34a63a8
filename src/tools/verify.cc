#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "headrace/error.h"
#include "headrace/inspect.h"
#include "tools/commands.h"
#include "tools/progress.h"

namespace headrace {

void add_verify(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("verify", "Check every checksum and every image");
  command.footer("Example: headrace verify train.hr");
  const auto open = add_dataset(command);
  command.callback([open] {
    const Dataset dataset = open();
    const std::vector<std::string> faults = verify(dataset, Progress().callback());
    for (const std::string& fault : faults) fmt::print("{}\n", printable(fault));
    std::fflush(stdout);
    if (!faults.empty())
      throw FormatError(fmt::format("{}: {} fault{}", dataset.path().string(), faults.size(),
                                    faults.size() > 1 ? "s" : ""));
    fmt::print("{}: all {} samples are sound\n", printable(dataset.path().string()),
               dataset.size());
  });
}

}  // namespace headrace
