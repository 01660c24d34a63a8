#pragma once

namespace headrace {

// The whole `headrace` command. Returns its exit code.
int run_headrace(int argc, char** argv);

}  // namespace headrace
