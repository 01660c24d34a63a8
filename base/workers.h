#pragma once

#include <filesystem>
#include <functional>
#include <memory>

namespace headrace {

// The cores that this process should use: what its affinity and its cgroup's quota allow, shared
// with the other ranks on this host.
int available_cores();

// The quota in cores, rounded up, of the cgroup that `membership` (/proc/self/cgroup) names under
// `root` (/sys/fs/cgroup), or of a parent if that is less. 0 if there is none.
int cgroup_quota(const std::filesystem::path& membership, const std::filesystem::path& root);

// Bytes: the machine's memory, or the cgroup's limit if that is less.
std::int64_t available_memory();

// `requested`, or available_cores() for 0. Throws ArgumentError if it is out of range.
int resolve_threads(int requested);

// Runs tasks in the background, at most `threads` at once. All instances share oneTBB's one pool,
// so several loaders do not oversubscribe the cores.
class Workers {
 public:
  // Throws Error in a process that was forked after its parent had started the pool.
  explicit Workers(int threads);
  ~Workers();

  // `task` must not throw. It may outlive this object, so it must own what it uses.
  void spawn(std::function<void()> task);

  // True in such a forked process. The pool's threads are gone there, and locks may be held.
  static bool lost_in_fork();
  static void refuse_after_fork();

 private:
  class Arena;
  std::unique_ptr<Arena> arena_;
};

}  // namespace headrace
