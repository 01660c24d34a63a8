#pragma once

#include <nlohmann/json_fwd.hpp>

#include "tools/cli.h"

namespace headrace {

// Each adds one subcommand.
void add_write(CLI::App& app);
void add_info(CLI::App& app);
void add_bench(CLI::App& app);

// To stdout. Bytes in names that are not UTF-8 become U+FFFD.
void print_json(const nlohmann::ordered_json& value);

}  // namespace headrace
