#include "trainer/distributed/group.h"

#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <iostream>
#include <thread>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/comm.hpp>

#ifdef USE_C10D_NCCL
#include <ATen/cuda/CUDAContextLight.h>

#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#endif

#include "base/environment.h"
#include "headrace/error.h"

namespace headrace::trainer {
namespace {

using Store = c10::intrusive_ptr<c10d::Store>;
using Backend = c10::intrusive_ptr<c10d::Backend>;

using Gloo = c10d::ProcessGroupGloo;

auto gloo_network_device(const Rendezvous& rendezvous) {
  const std::string interface = environment("GLOO_SOCKET_IFNAME");
  if (!interface.empty()) return Gloo::createDeviceForInterface(interface);
  if (!rendezvous.address.empty()) return Gloo::createDeviceForHostname(rendezvous.address);
  return Gloo::createDefaultDevice();
}

Backend make_gloo(const Rendezvous& rendezvous, const Store& store, int rank, int size) {
  const auto options = Gloo::Options::create(rendezvous.timeout);
  try {
    options->devices = {gloo_network_device(rendezvous)};
  } catch (const std::exception& error) {
    throw ArgumentError("GLOO_SOCKET_IFNAME must name one network interface of this machine: " +
                        first_line(error));
  }
  // Gloo reports each connection on standard output, which may be a script's JSON.
  const auto unmute =
      c10::make_scope_exit([state = std::cout.rdstate()] { std::cout.clear(state); });
  std::cout.setstate(std::ios::failbit);
  return c10::make_intrusive<Gloo>(store, rank, size, options);
}

#ifdef USE_C10D_NCCL
// Only a GPU's UUID tells whether two ranks have the same one: a launcher may show each rank its
// own as device 0.
void reserve_gpu(const Rendezvous& rendezvous, at::Device device) {
  const cudaUUID_t& uuid = at::cuda::getDeviceProperties(device.index())->uuid;
  std::string key = "gpu";
  for (const unsigned char byte : uuid.bytes) key += c10::str("/", static_cast<int>(byte));
  const std::string rank = std::to_string(rendezvous.ranks.rank);
  const std::string owner = rendezvous.store->compareSet(key, "", rank);
  if (owner == rank) return;
  throw ArgumentError(c10::str("ranks ", owner, " and ", rank,
                               " would share a GPU, which NCCL does not allow. Launch at most one "
                               "rank for each GPU, or set run.device=cpu"));
}

Backend make_nccl(const Rendezvous& rendezvous, const Store& store, int rank,
                  const std::vector<int>& members, at::Device device) {
  reserve_gpu(rendezvous, device);
  const auto options = c10d::ProcessGroupNCCL::Options::create();
  // NCCL's own watchdog aborts the process without naming a rank, so ours must time out first.
  options->timeout = rendezvous.timeout + std::chrono::seconds(15);
  options->global_ranks_in_group.assign(members.begin(), members.end());
  options->group_name = c10::Join(",", members);
  return c10::make_intrusive<c10d::ProcessGroupNCCL>(store, rank, members.size(), options);
}
#else
Backend make_nccl(const Rendezvous&, const Store&, int, const std::vector<int>&, at::Device) {
  throw ArgumentError(
      "this build has no NCCL; './run --cuda' sets one up, and run.device=cpu does without");
}
#endif

}  // namespace

Group::Group(const Rendezvous& rendezvous, Watchdog& watchdog, const std::vector<int>& members,
             at::Device device)
    : watchdog_(watchdog), device_(device), timeout_(rendezvous.timeout) {
  const auto size = static_cast<int>(members.size());
  const auto rank =
      static_cast<int>(std::ranges::find(members, rendezvous.ranks.rank) - members.begin());
  const auto store = [&](const char* use) -> Store {
    return c10::make_intrusive<c10d::PrefixStore>(use + c10::Join(",", members), rendezvous.store);
  };
  handle_ = c10::make_intrusive<c10d::ProcessGroup>(store("group/"), rank, size);
  const auto add = [&](at::DeviceType type, c10d::ProcessGroup::BackendType kind,
                       const Backend& backend) {
    handle_->setBackend(type, kind, backend);
    handle_->setDefaultBackend(kind);
    watchdog.count_collectives_of(backend);
  };
  watchdog.guard([&] {
    add(at::kCPU, c10d::ProcessGroup::GLOO, make_gloo(rendezvous, store("gloo/"), rank, size));
    if (device.is_cpu()) return;
    add(at::kCUDA, c10d::ProcessGroup::NCCL,
        make_nccl(rendezvous, store("nccl/"), rank, members, device));
  });
}

PendingCollective Group::start(const at::Tensor& tensor, const Start& collective) const {
  const auto work =
      watchdog_.guard([&] { return collective(*handle_->getBackend(tensor.device().type())); });
  return [&watchdog = watchdog_, work] { watchdog.guard([&] { work->wait(); }); };
}

PendingCollective Group::sum(const at::Tensor& values) const {
  if (size() == 1) return [] {};
  std::vector<at::Tensor> list = {values};
  return start(values, [&](c10d::Backend& backend) { return backend.allreduce(list); });
}

PendingCollective Group::gather(at::Tensor whole, at::Tensor part) const {
  // Gloo's all-gather makes a copy of the whole in each of its threads' own heaps, where nothing
  // else can use that memory again.
  if (whole.is_cpu()) part = part.repeat({size()});
  std::vector<std::int64_t> even;
  return start(whole, [&](c10d::Backend& backend) {
    return whole.is_cpu() ? backend.alltoall_base(whole, part, even, even)
                          : backend._allgather_base(whole, part);
  });
}

std::pair<at::Tensor, PendingCollective> Group::scatter_sum(at::Tensor whole) const {
  // Gloo's reduce-scatter all-reduces a copy. An all-to-all sends half as much.
  const std::int64_t length = whole.numel() / size();
  at::Tensor rows = whole.new_empty({whole.is_cpu() ? whole.numel() : length});
  std::vector<std::int64_t> even;
  return {rows.view({-1, length}), start(whole, [&](c10d::Backend& backend) {
            return whole.is_cpu() ? backend.alltoall_base(rows, whole, even, even)
                                  : backend._reduce_scatter_base(rows, whole);
          })};
}

void Group::broadcast(const std::vector<at::Tensor>& tensors) const {
  if (tensors.empty() || size() == 1) return;
  std::vector<at::Tensor> unseen;
  unseen.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) unseen.push_back(tensor.variable_data());
  watchdog_.guard([&] { c10d::broadcast_coalesced(handle_, unseen, /*buffer_size=*/4 << 20); });
}

void Group::wait_for_device() const {
  if (device_.is_cpu()) return;
  c10::Event reached(device_.type());
  reached.record(c10::impl::VirtualGuardImpl(device_.type()).getStream(device_));
  const auto deadline = std::chrono::steady_clock::now() + timeout_;
  while (!watchdog_.guard([&] { return reached.query(); })) {
    if (std::chrono::steady_clock::now() > deadline) watchdog_.fail("the GPU's work did not end");
    std::this_thread::yield();
  }
}

void Group::shut_down() const {
  if (device_.is_cuda()) handle_->getBackend(at::kCUDA)->shutdown();
}

void Group::abort() const {
  if (device_.is_cuda()) handle_->getBackend(at::kCUDA)->abort();
}

}  // namespace headrace::trainer
