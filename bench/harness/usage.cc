#include "bench/harness/usage.h"

#include <fmt/format.h>

#include <ctime>
#include <filesystem>
#include <fstream>
#include <string>

namespace headrace::bench {

std::vector<pid_t> with_descendants(pid_t process) {
  std::vector<pid_t> family = {process};
  for (std::size_t i = 0; i < family.size(); ++i) {
    std::error_code gone;
    for (const auto& thread :
         std::filesystem::directory_iterator(fmt::format("/proc/{}/task", family[i]), gone)) {
      std::ifstream children(thread.path() / "children");
      for (pid_t child = 0; children >> child;) family.push_back(child);
    }
  }
  return family;
}

double cpu_seconds([[maybe_unused]] const std::vector<pid_t>& processes) {
  double seconds = 0;
#ifdef __linux__
  for (const pid_t process : processes) {
    clockid_t clock = 0;
    timespec used{};
    if (clock_getcpuclockid(process, &clock) == 0 && clock_gettime(clock, &used) == 0)
      seconds += static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec) / 1e9;
  }
#endif
  return seconds;
}

double private_memory_mb(const std::vector<pid_t>& processes) {
  double megabytes = 0;
  for (const pid_t process : processes) {
    std::ifstream totals(fmt::format("/proc/{}/smaps_rollup", process));
    for (std::string word; totals >> word;) {
      double kilobytes = 0;
      if (word == "Pss_Anon:" || word == "Pss_Shmem:") totals >> kilobytes;
      megabytes += kilobytes * 1024 / 1e6;
    }
  }
  return megabytes;
}

}  // namespace headrace::bench
