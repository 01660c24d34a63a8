#include "tools/cli/cli.h"

#include <CLI/CLI.hpp>
#include <cstdio>
#include <iostream>

#include "tools/cli/completion.h"

namespace headrace {

int run_program(int argc, char** argv, const std::function<void(CLI::App&)>& define) {
  const auto fail = [](std::string_view message, int code) {
    std::cerr << "headrace: " << printable(message) << '\n';
    return code;
  };
  try {
    CLI::App app("Headrace feeds training loops.", "headrace");
    app.set_version_flag("--version", "headrace " HEADRACE_VERSION);
    app.require_subcommand(0, 1);
    define(app);
    app.footer("'headrace COMMAND --help' shows a command's options and an example.");
    if (argc > 2 && argv[1] == kCompleteFlag) {
      print_completions(app, {argv + 2, argv + argc});
      return 0;
    }
    try {
      app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() == 0) return app.exit(error);
      return fail(std::string(error.what()) + " (see --help)", 2);
    }
    if (app.get_subcommands().empty()) {
      std::cerr << app.help();
      return 2;
    }
    return std::fflush(stdout) == 0 ? 0 : fail("cannot write the output", 1);
  } catch (const std::bad_alloc&) {
    return fail("out of memory", 1);
  } catch (const std::exception& error) {
    return fail(error.what(), 1);
  }
}

std::string_view command_named(int argc, char** argv) {
  if (argc > 3 && argv[1] == kCompleteFlag) return argv[2];
  return argc > 1 ? argv[1] : "";
}

CLI::App& add_command(CLI::App& app, const std::string& name, const std::string& purpose,
                      const std::string& example) {
  return *app.add_subcommand(name, purpose)->footer("Example: headrace " + name + ' ' + example);
}

void add_json_flag(CLI::App& command, bool& json) {
  command.add_flag("--json", json, "Print JSON");
}

void add_force_flag(CLI::App& command, bool& overwrite) {
  command.add_flag("--force,--overwrite", overwrite, "Replace the output if it exists");
}

void limit_to(CLI::Option* option, std::span<const std::string_view> values) {
  option->check(CLI::IsMember(std::vector<std::string>(values.begin(), values.end())));
}

std::string printable(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string shown;
  for (const unsigned char c : text) {
    if (c < 0x20 || c == 0x7f) {
      shown += {'\\', 'x', kDigits[c >> 4], kDigits[c & 15]};
    } else {
      shown += static_cast<char>(c);
    }
  }
  return shown;
}

}  // namespace headrace
