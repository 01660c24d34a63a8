#pragma once

#include <map>
#include <vector>

#include "headrace/trainer/distributed.h"
#include "trainer/distributed/group.h"

namespace headrace::trainer {

class World::Impl {
 public:
  explicit Impl(const WorldOptions& options);

  // `count` ranks, `stride` apart, with this one among them. They meet at the first call.
  [[nodiscard]] const Group& group(int count, int stride = 1);
  [[nodiscard]] const Group& all() { return group(meeting.ranks.world_size); }

  const int exceptions_at_start = std::uncaught_exceptions();
  const at::Device device;
  const Meeting meeting;
  Watch watch;

 private:
  std::map<std::vector<int>, Group> groups_;
};

}  // namespace headrace::trainer
