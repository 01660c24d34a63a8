#pragma once

#include <cstdint>
#include <functional>

namespace headrace {

// Long jobs call it on the caller's thread. `total` is 0 where it is not known. What it throws ends
// the job.
using ProgressCallback = std::function<void(std::int64_t done, std::int64_t total)>;

}  // namespace headrace
