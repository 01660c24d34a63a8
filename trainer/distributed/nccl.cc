#include "trainer/distributed/nccl.h"

#include "headrace/error.h"

#ifdef USE_C10D_NCCL
#include <ATen/cuda/CUDAContextLight.h>

// LibTorch 2.16 has only a rewritten backend, in a namespace of its own.
#if __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#else
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
#define HEADRACE_NCCL2
#endif
#endif

namespace headrace::trainer {

#ifdef USE_C10D_NCCL
namespace {

#ifdef HEADRACE_NCCL2
using Nccl = c10d::nccl2::ProcessGroupNCCL;
#else
using Nccl = c10d::ProcessGroupNCCL;
#endif

// Only a GPU's UUID tells whether two ranks have the same one: a launcher may show each rank its
// own as device 0.
void reserve_gpu(const Rendezvous& rendezvous, at::Device device) {
  const cudaUUID_t& uuid = at::cuda::getDeviceProperties(device.index())->uuid;
  std::string key = "gpu";
  for (const char byte : uuid.bytes) key += "/" + std::to_string(byte);
  const std::string rank = std::to_string(rendezvous.ranks.rank);
  const std::string owner = rendezvous.store->compareSet(key, "", rank);
  if (owner == rank) return;
  throw ArgumentError(c10::str("ranks ", owner, " and ", rank,
                               " would share a GPU, which NCCL does not allow. Launch at most one "
                               "rank for each GPU, or set run.device=cpu"));
}

}  // namespace

c10::intrusive_ptr<c10d::Backend> make_nccl(const Rendezvous& rendezvous,
                                            const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                            const std::vector<int>& members, at::Device device) {
  reserve_gpu(rendezvous, device);
  const auto options = Nccl::Options::create();
  // NCCL's own watchdog aborts the process without naming a rank, so ours must time out first.
  options->timeout = rendezvous.timeout + std::chrono::seconds(15);
  options->global_ranks_in_group.assign(members.begin(), members.end());
  options->group_name = c10::Join(",", members);
  auto backend = c10::make_intrusive<Nccl>(store, rank, static_cast<int>(members.size()), options);
#ifdef HEADRACE_NCCL2
  backend->setBoundDeviceId(device);  // This makes the communicator.
#endif
  return backend;
}
#else
c10::intrusive_ptr<c10d::Backend> make_nccl(const Rendezvous&,
                                            const c10::intrusive_ptr<c10d::Store>&, int,
                                            const std::vector<int>&, at::Device) {
  throw ArgumentError(
      "this build has no NCCL; './run --cuda' sets one up, and run.device=cpu does without");
}
#endif

}  // namespace headrace::trainer
