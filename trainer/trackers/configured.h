#pragma once

#include "trainer/config/config.h"

namespace headrace::trainer {

// Those in log.trackers, and one that saves the config at the start and the report at the end.
[[nodiscard]] Trackers configured_trackers(const Config& config);

}  // namespace headrace::trainer
