#pragma once

// What `headrace` and `headrace-torch` share.

#include <functional>
#include <string>
#include <string_view>

namespace CLI {
class App;
}

namespace headrace {

// Runs a program whose subcommands `define` adds, and returns its exit code: 0, 1 after a failure,
// 2 after a mistake in the command line. An error is one line on stderr.
int run_program(int argc, char** argv, const std::function<void(CLI::App&)>& define);

// `text` with its control characters escaped, so that a name cannot drive the terminal.
std::string printable(std::string_view text);

}  // namespace headrace
