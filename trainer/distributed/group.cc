#include "trainer/distributed/group.h"

#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <thread>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/comm.hpp>

#include "base/assert.h"
#include "base/environment.h"
#include "headrace/error.h"
#include "trainer/distributed/nccl.h"

namespace headrace::trainer {
namespace {

using Gloo = c10d::ProcessGroupGloo;

auto gloo_network_device(const Rendezvous& rendezvous) {
  const std::string interface = environment("GLOO_SOCKET_IFNAME");
  if (!interface.empty()) return Gloo::createDeviceForInterface(interface);
  if (!rendezvous.address.empty()) return Gloo::createDeviceForHostname(rendezvous.address);
  return Gloo::createDefaultDevice();
}

c10::intrusive_ptr<c10d::Backend> make_gloo(const Rendezvous& rendezvous,
                                            const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                            int size) {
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

}  // namespace

Group::Group(const Rendezvous& rendezvous, Watchdog& watchdog, const std::vector<int>& members,
             at::Device device)
    : watchdog_(watchdog), device_(device), timeout_(rendezvous.timeout) {
  const auto size = static_cast<int>(members.size());
  const auto rank =
      static_cast<int>(std::ranges::find(members, rendezvous.ranks.rank) - members.begin());
  HEADRACE_ASSERT(rank < size);
  const auto store_for = [&](const char* user) {
    const std::string prefix = user + c10::Join(",", members);
    return c10::make_intrusive<c10d::PrefixStore>(prefix, rendezvous.store);
  };
  handle_ = c10::make_intrusive<c10d::ProcessGroup>(store_for("group/"), rank, size);
  watchdog.guard([&] {
    // Ranks on GPUs have Gloo too, for values that are on the host.
    add_backend(at::kCPU, make_gloo(rendezvous, store_for("gloo/"), rank, size));
    if (device.is_cpu()) return;
    add_backend(at::kCUDA, make_nccl(rendezvous, store_for("nccl/"), rank, members, device));
  });
}

void Group::add_backend(at::DeviceType type, const c10::intrusive_ptr<c10d::Backend>& backend) {
  const auto kind = type == at::kCPU ? c10d::ProcessGroup::GLOO : c10d::ProcessGroup::NCCL;
  handle_->setBackend(type, kind, backend);
  handle_->setDefaultBackend(kind);
  watchdog_.count_collectives_of(backend);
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
  if (!whole.is_cpu()) {
    return start(whole, [&](c10d::Backend& nccl) { return nccl._allgather_base(whole, part); });
  }
  // Gloo's all-gather copies the whole into a heap of each of its threads, where nothing else can
  // use that memory again. An all-to-all of one copy for each rank does not.
  return all_to_all(whole, part.repeat({size()}));
}

std::pair<at::Tensor, PendingCollective> Group::scatter_sum(at::Tensor whole) const {
  const std::int64_t length = whole.numel() / size();
  if (!whole.is_cpu()) {
    at::Tensor sum = whole.new_empty({length});
    const auto reduce = [&](c10d::Backend& nccl) { return nccl._reduce_scatter_base(sum, whole); };
    return {sum.view({1, length}), start(whole, reduce)};
  }
  // Gloo's reduce-scatter all-reduces a copy. An all-to-all sends half as much.
  const at::Tensor parts = whole.new_empty({whole.numel()});
  return {parts.view({size(), length}), all_to_all(parts, whole)};
}

PendingCollective Group::all_to_all(at::Tensor received, at::Tensor sent) const {
  std::vector<std::int64_t> equal_splits;
  return start(received, [&](c10d::Backend& backend) {
    return backend.alltoall_base(received, sent, equal_splits, equal_splits);
  });
}

void Group::broadcast(const std::vector<at::Tensor>& tensors) const {
  if (tensors.empty() || size() == 1) return;
  std::vector<at::Tensor> untracked;
  untracked.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) untracked.push_back(tensor.variable_data());
  watchdog_.guard([&] { c10d::broadcast_coalesced(handle_, untracked, /*buffer_size=*/4 << 20); });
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
