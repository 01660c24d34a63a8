#include "tools/report/report.h"

#include <iostream>

#include "base/file.h"
#include "tools/cli/torch/commands.h"
#include "trainer/checkpoint/files.h"

namespace headrace {

void report_command(const TorchArguments& arguments) {
  const std::string page = arguments.output.empty() ? "report.html" : arguments.output;
  check_replaceable(page, arguments.overwrite);
  trainer::write_text(page, report::html_report({arguments.rest.begin(), arguments.rest.end()}));
  std::cout << "Wrote " << page << '\n';
}

}  // namespace headrace
