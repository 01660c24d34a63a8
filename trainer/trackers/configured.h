#pragma once

#include "trainer/config/config.h"

namespace headrace::trainer {

inline constexpr const char* kMetricsFile = "metrics.jsonl";

// Those in log.trackers, and one that saves the resolved config at the start.
[[nodiscard]] Trackers configured_trackers(const Config& config);

}  // namespace headrace::trainer
