#pragma once

// Shell completion. A shell's script knows no command or flag: at each Tab it runs
// `headrace --complete WORD...`, which answers from the parser's own definitions.

#include <string>
#include <string_view>
#include <vector>

#include "tools/cli/cli.h"

namespace headrace {

inline constexpr std::string_view kCompleteFlag = "--complete";

// A line for each word that the last of `words` could become: that word, a tab, and its meaning.
// Where there is none, the shell offers files.
void print_completions(const CLI::App& app, const std::vector<std::string>& words);

// The command that prints the scripts.
void add_completion(CLI::App& app);

}  // namespace headrace
