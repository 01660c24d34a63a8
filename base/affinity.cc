#include "base/affinity.h"

#include <algorithm>
#include <thread>

#ifdef __linux__
#include <dlfcn.h>
#include <link.h>
#include <sched.h>

#include <filesystem>
#include <string>
#include <vector>

#include "base/environment.h"
#endif

namespace headrace {
namespace {

CoreSet all_cores() {
  const std::size_t count = std::max(1U, std::thread::hardware_concurrency());
  CoreSet cores;
  for (std::size_t core = 0; core < std::min(count, cores.size()); ++core) cores.set(core);
  return cores;
}

#ifdef __linux__

CoreSet cores_of_this_thread() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return all_cores();
  CoreSet cores;
  for (std::size_t core = 0; core < cores.size(); ++core) cores[core] = CPU_ISSET(core, &allowed);
  return cores;
}

bool openmp_may_bind() {
  constexpr const char* kVariables[] = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY",
                                        "KMP_AFFINITY"};
  return std::ranges::any_of(kVariables,
                             [](const char* name) { return !environment(name).empty(); });
}

// A process may hold several, since Python packages bring their own.
std::vector<std::string> loaded_openmp_libraries() {
  std::vector<std::string> paths;
  const auto visit = [](dl_phdr_info* library, std::size_t, void* found) {
    const std::string name = std::filesystem::path(library->dlpi_name).filename();
    if (name.starts_with("libgomp") || name.starts_with("libomp") || name.starts_with("libiomp")) {
      static_cast<std::vector<std::string>*>(found)->emplace_back(library->dlpi_name);
    }
    return 0;
  };
  dl_iterate_phdr(visit, &paths);
  return paths;
}

// OpenMP divides the cores that the process started with into places, and binds a thread to each.
std::vector<CoreSet> openmp_places(const std::string& library_path) {
  void* library = dlopen(library_path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return {};
  const auto count_places = reinterpret_cast<int (*)()>(dlsym(library, "omp_get_num_places"));
  const auto count_cores =
      reinterpret_cast<int (*)(int)>(dlsym(library, "omp_get_place_num_procs"));
  const auto list_cores =
      reinterpret_cast<void (*)(int, int*)>(dlsym(library, "omp_get_place_proc_ids"));

  std::vector<CoreSet> places;
  if (count_places != nullptr && count_cores != nullptr && list_cores != nullptr) {
    for (int place = 0; place < count_places(); ++place) {
      std::vector<int> numbers(count_cores(place));
      list_cores(place, numbers.data());
      CoreSet& cores = places.emplace_back();
      for (const std::size_t core : numbers) {
        if (core < cores.size()) cores.set(core);
      }
    }
  }
  dlclose(library);
  return places;
}

#endif

}  // namespace

#ifdef __linux__

CoreSet usable_cores() {
  const CoreSet own = cores_of_this_thread();
  if (!openmp_may_bind()) return own;

  CoreSet usable = own;
  for (const std::string& library : loaded_openmp_libraries()) {
    const std::vector<CoreSet> places = openmp_places(library);
    const bool is_bound_to_a_place = std::ranges::find(places, own) != places.end();
    if (!is_bound_to_a_place) continue;
    for (const CoreSet& place : places) usable |= place;
  }
  bind_this_thread(own);  // LLVM's OpenMP binds a thread that asks it for its places.
  return usable;
}

void bind_this_thread(const CoreSet& cores) {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  for (std::size_t core = 0; core < cores.size(); ++core) {
    if (cores[core]) CPU_SET(core, &allowed);
  }
  sched_setaffinity(0, sizeof allowed, &allowed);  // On failure the thread stays where it was.
}

#else

CoreSet usable_cores() { return all_cores(); }
void bind_this_thread(const CoreSet&) {}

#endif

}  // namespace headrace
