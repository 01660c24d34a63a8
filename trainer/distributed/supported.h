#pragma once

// Which options go together. A config is checked before any rank starts, and the public classes
// check their own arguments; both call these.

#include <c10/core/Device.h>

#include "headrace/error.h"
#include "headrace/trainer/options.h"

namespace headrace::trainer {

[[nodiscard]] inline bool shards_parameters(Strategy strategy) {
  return strategy == Strategy::kFsdp || strategy == Strategy::kMesh;
}

inline void check_offload(const DistributedOptions& options, c10::Device device) {
  if (options.offload && (device.is_cpu() || !shards_parameters(options.strategy))) {
    throw ArgumentError("distributed.offload is for fsdp or mesh on a GPU; turn it off");
  }
}

// For a step of a model that is under Parallel.
inline void check_distributed_step(const StepOptions& options) {
  if (options.cuda_graph) {
    throw ArgumentError("train.cuda_graph is for one process under ddp; turn it off");
  }
}

}  // namespace headrace::trainer
