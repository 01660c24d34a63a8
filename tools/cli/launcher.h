#pragma once

#include <string>
#include <vector>

namespace headrace {

inline bool runs_on_ranks(const std::string& command) {
  return command == "train" || command == "eval";
}

// Runs `command` as that many ranks on this machine, and passes signals on to them. When one
// fails, the rest get some seconds to say why, and are then killed. Returns the exit code of the
// first that failed, or 0.
int launch_ranks(int ranks, std::vector<std::string> command);

}  // namespace headrace
