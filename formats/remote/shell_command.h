#pragma once

#include <optional>
#include <string>

namespace headrace::remote {

// Runs `line` in /bin/sh, and returns its standard output. Nothing if it fails, prints over a
// megabyte or takes over five minutes. The wait ends when an Interruptible throws.
std::optional<std::string> output_of_shell_command(std::string line);

}  // namespace headrace::remote
