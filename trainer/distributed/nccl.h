#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <vector>

#include "trainer/distributed/rendezvous.h"

namespace headrace::trainer {

// LibTorch's NCCL backend for `members`, which are ranks of the job. `rank` is this one's place
// among them. Throws ArgumentError if another rank has the same GPU, or the build has no NCCL.
[[nodiscard]] c10::intrusive_ptr<c10d::Backend> make_nccl(
    const Rendezvous& rendezvous, const c10::intrusive_ptr<c10d::Store>& store, int rank,
    const std::vector<int>& members, at::Device device);

}  // namespace headrace::trainer
