#pragma once

#include <exception>
#include <map>
#include <vector>

#include "headrace/trainer/distributed.h"
#include "trainer/distributed/group.h"

namespace headrace::trainer {

class World::Impl {
 public:
  explicit Impl(const WorldOptions& options);

  // `count` ranks, `stride` apart, with this one among them. The first call waits for them all.
  [[nodiscard]] const Group& group(int count, int stride = 1);
  [[nodiscard]] const Group& all() { return group(rendezvous.ranks.world_size); }

  // Neither throws. shut_down() waits for the other ranks, and returns false if one has failed.
  [[nodiscard]] bool shut_down();
  void abort() const;

  const int exceptions_at_start = std::uncaught_exceptions();
  const at::Device device;
  const Rendezvous rendezvous;
  Watchdog watchdog;

 private:
  std::map<std::vector<int>, Group> groups_;
};

}  // namespace headrace::trainer
