#pragma once

#include <cstddef>
#include <functional>

namespace headrace::remote {

// Requests in flight for one job. An object store gives each connection some tens of MB/s.
inline constexpr int kConnections = 16;

// Calls `task` for each number below `count`, on threads that end before it returns. The tasks
// mostly wait, so they stay out of the workers' pool. Throws the error of the lowest number, or the
// caller's interruption.
void concurrently(std::size_t count, const std::function<void(std::size_t)>& task);

}  // namespace headrace::remote
