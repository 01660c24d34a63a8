#include "base/workers.h"

#include <fmt/format.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <mutex>
#include <string>
#include <thread>

#include "base/ranks.h"
#include "headrace/error.h"

namespace headrace {
namespace {

constexpr int kMaxThreads = 1024;
constexpr const char* kMembership = "/proc/self/cgroup";
constexpr const char* kCgroups = "/sys/fs/cgroup";

std::atomic<bool> forked = false;

std::atomic<std::uint64_t> hand_overs = 0;

void run_task(std::function<void()>* task) {
  std::ignore = hand_overs.load(std::memory_order_acquire);
  (*std::unique_ptr<std::function<void()>>(task))();
}

int affinity_cores() {
#ifdef __linux__
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) == 0) return CPU_COUNT(&set);
#endif
  return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
}

std::int64_t quota_of(const std::filesystem::path& group) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {  // Else version 1, or "max".
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota + period - 1) / period : 0;
}

std::int64_t memory_of(const std::filesystem::path& group) {
  std::int64_t bytes = 0;
  if (!(std::ifstream(group / "memory.max") >> bytes))
    std::ifstream(group / "memory.limit_in_bytes") >> bytes;
  return bytes;
}

// Of this process's group and those above it. 0 if none has one.
std::int64_t least_limit(const std::filesystem::path& membership, const std::filesystem::path& root,
                         const std::string& controller,
                         std::int64_t (*limit_of)(const std::filesystem::path&)) {
  std::int64_t least = 0;
  std::ifstream lines(membership);
  for (std::string id, controllers, path; std::getline(lines, id, ':') &&
                                          std::getline(lines, controllers, ':') &&
                                          std::getline(lines, path);) {
    if (!controllers.empty() &&
        ("," + controllers + ",").find("," + controller + ",") == std::string::npos)
      continue;
    for (auto group = std::filesystem::path(path).relative_path();; group = group.parent_path()) {
      const std::int64_t limit = limit_of(root / controllers / group);
      if (limit > 0 && (least == 0 || limit < least)) least = limit;
      if (group.empty()) break;
    }
  }
  return least;
}

// oneTBB keeps one of its threads for the caller, who is busy training. The least of all live
// limits applies, so the process has one, which only rises.
void allow_workers(int threads) {
  static std::mutex mutex;
  static int allowed = 0;
  static tbb::global_control* limit = nullptr;  // Never destroyed: workers may outlive main().
  const std::scoped_lock lock(mutex);
  if (limit == nullptr) pthread_atfork(nullptr, nullptr, [] { forked = true; });
  if (threads <= allowed) return;
  allowed = std::max(threads, available_cores());
  delete std::exchange(
      limit, new tbb::global_control(tbb::global_control::max_allowed_parallelism, allowed + 1));
}

}  // namespace

int cgroup_quota(const std::filesystem::path& membership, const std::filesystem::path& root) {
  return static_cast<int>(least_limit(membership, root, "cpu", quota_of));
}

std::int64_t available_memory() {
  const std::int64_t machine = std::int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  const std::int64_t limit = least_limit(kMembership, kCgroups, "memory", memory_of);
  return limit > 0 ? std::min(limit, machine) : machine;
}

int available_cores() {
  const int ranks = ranks_on_this_host();
  // A launcher that binds each rank to its own cores has done the dividing already.
  const int host = static_cast<int>(std::thread::hardware_concurrency());
  int cores = affinity_cores();
  if (!ranks_may_be_bound() || cores * ranks > host) cores /= ranks;
  const int quota = cgroup_quota(kMembership, kCgroups);
  if (quota > 0) cores = std::min(cores, quota / ranks);
  return std::max(1, cores);
}

int resolve_threads(int requested) {
  if (requested < 0 || requested > kMaxThreads) {
    throw ArgumentError(
        fmt::format("threads is {}; give 1 to {}, or 0 for all cores", requested, kMaxThreads));
  }
  return requested > 0 ? requested : available_cores();
}

class Workers::Arena : public tbb::task_arena {
  using task_arena::task_arena;
};

Workers::Workers(int threads) {
  refuse_after_fork();
  allow_workers(threads);
  arena_ = std::make_unique<Arena>(threads, /*reserved_for_masters=*/0);
}

Workers::~Workers() {
  if (lost_in_fork()) std::ignore = arena_.release();  // NOLINT(bugprone-unused-return-value)
}

void Workers::spawn(std::function<void()> task) {
  auto* owned = new std::function<void()>(std::move(task));
  // oneTBB orders the hand-over too, but ThreadSanitizer cannot see inside its library.
  hand_overs.fetch_add(1, std::memory_order_release);
  arena_->enqueue([owned]() __attribute__((no_sanitize("thread"))) { run_task(owned); });
}

bool Workers::lost_in_fork() { return forked; }

void Workers::refuse_after_fork() {
  if (!forked) return;
  throw Error(
      "this process was forked after Headrace had started its threads, so it cannot use a loader "
      "or "
      "a writer. Start it with 'spawn' or 'forkserver', or fork earlier. A Dataset works as it "
      "is.");
}

}  // namespace headrace
