#pragma once

#include <sys/types.h>

#include <vector>

namespace headrace::bench {

// What processes use, as Linux tells it. Elsewhere all is 0.

std::vector<pid_t> with_descendants(pid_t process);

double cpu_seconds(const std::vector<pid_t>& processes);

// Memory that no file backs. A page that several processes share counts once.
double private_memory_mb(const std::vector<pid_t>& processes);

}  // namespace headrace::bench
