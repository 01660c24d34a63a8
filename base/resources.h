#pragma once

#include <cstdint>
#include <filesystem>

// How much of the machine this process should use.

namespace headrace {

// What limits the cores of one rank.
struct CoreLimits {
  int allowed = 1;  // By this process's affinity.
  int job = 1;      // The cores of all ranks on this host together.
  int quota = 0;    // The cgroup's quota for all of those ranks, in cores. 0 if there is none.
  int ranks = 1;    // On this host.
};

// One rank's equal share. A launcher that binds ranks to cores or sockets has divided them already,
// wholly or partly, so the affinity is an upper limit and is not divided again.
int cores_of_a_rank(const CoreLimits& limits);

// This process's share of the cores. `world_size` is the number of ranks as far as the caller
// knows; it counts only where no launcher says how many are on this host.
int available_cores(int world_size = 1);

// `requested`, or available_cores() for 0. Throws ArgumentError if it is out of range.
int resolve_threads(int requested, int world_size = 1);

// The default number of threads beside a GPU. It leaves a core to the thread that launches kernels.
int threads_beside_a_device(int world_size);

// Bytes: the machine's memory, or the cgroup's limit if that is less.
std::int64_t available_memory();

// These two read the cgroup that `membership` (/proc/self/cgroup) names under `root`
// (/sys/fs/cgroup), and its parents. They give the tightest limit in cores, or 0 if there is none.
int cgroup_quota(const std::filesystem::path& membership, const std::filesystem::path& root);
int cgroup_cpuset(const std::filesystem::path& membership, const std::filesystem::path& root);

}  // namespace headrace
