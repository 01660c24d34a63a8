#include "trainer/distributed/group.h"

#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/ScopeExit.h>

#include <iostream>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/comm.hpp>

#ifdef USE_C10D_NCCL
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#endif

#include "base/environment.h"
#include "headrace/error.h"

namespace headrace::trainer {
namespace {

using Store = c10::intrusive_ptr<c10d::Store>;
using Backend = c10::intrusive_ptr<c10d::Backend>;

Backend make_gloo(const Meeting& meeting, const Store& store, int rank, int size) {
  using Gloo = c10d::ProcessGroupGloo;
  const auto options = Gloo::Options::create(meeting.timeout);
  const std::string interface = environment("GLOO_SOCKET_IFNAME");
  try {
    options->devices = {!interface.empty()        ? Gloo::createDeviceForInterface(interface)
                        : meeting.address.empty() ? Gloo::createDefaultDevice()
                                                  : Gloo::createDeviceForHostname(meeting.address)};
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
Backend make_nccl(const Meeting& meeting, const Store& store, int rank,
                  const std::vector<int>& members) {
  const auto options = c10d::ProcessGroupNCCL::Options::create();
  // Its own watchdog aborts the process, so ours must come first.
  options->timeout = meeting.timeout + std::chrono::seconds(15);
  options->global_ranks_in_group.assign(members.begin(), members.end());
  options->group_name = c10::Join(",", members);
  return c10::make_intrusive<c10d::ProcessGroupNCCL>(store, rank, members.size(), options);
}
#else
Backend make_nccl(const Meeting&, const Store&, int, const std::vector<int>&) {
  throw ArgumentError(
      "this build has no NCCL; './run --cuda' sets one up, and run.device=cpu does without");
}
#endif

}  // namespace

Group::Group(const Meeting& meeting, Watch& watch, const std::vector<int>& members,
             at::Device device)
    : watch_(watch), device_(device), timeout_(meeting.timeout) {
  const auto size = static_cast<int>(members.size());
  const auto rank =
      static_cast<int>(std::ranges::find(members, meeting.ranks.rank) - members.begin());
  const auto store = [&](const char* use) -> Store {
    return c10::make_intrusive<c10d::PrefixStore>(use + c10::Join(",", members), meeting.store);
  };
  handle_ = c10::make_intrusive<c10d::ProcessGroup>(store("group/"), rank, size);
  const auto add = [&](at::DeviceType type, c10d::ProcessGroup::BackendType kind,
                       const Backend& backend) {
    handle_->setBackend(type, kind, backend);
    handle_->setDefaultBackend(kind);
    watch.count_collectives_of(backend);
  };
  watch.guard([&] {
    add(at::kCPU, c10d::ProcessGroup::GLOO, make_gloo(meeting, store("gloo/"), rank, size));
    if (device.is_cpu()) return;
    add(at::kCUDA, c10d::ProcessGroup::NCCL, make_nccl(meeting, store("nccl/"), rank, members));
  });
}

Pending Group::start(const at::Tensor& tensor, const Start& collective) const {
  const auto work =
      watch_.guard([&] { return collective(*handle_->getBackend(tensor.device().type())); });
  return [&watch = watch_, work] { watch.guard([&] { work->wait(); }); };
}

Pending Group::sum(const at::Tensor& values) const {
  if (size() == 1) return [] {};
  std::vector<at::Tensor> list = {values};
  return start(values, [&](c10d::Backend& backend) { return backend.allreduce(list); });
}

Pending Group::gather(at::Tensor whole, at::Tensor part) const {
  // Gloo's all-gather makes a copy of the whole in each of its threads' own heaps, where nothing
  // else can use that memory again.
  if (whole.is_cpu()) part = part.repeat({size()});
  std::vector<std::int64_t> even;
  return start(whole, [&](c10d::Backend& backend) {
    return whole.is_cpu() ? backend.alltoall_base(whole, part, even, even)
                          : backend._allgather_base(whole, part);
  });
}

std::pair<at::Tensor, Pending> Group::scatter_sum(at::Tensor whole) const {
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
  watch_.guard([&] { c10d::broadcast_coalesced(handle_, unseen, /*buffer_size=*/4 << 20); });
}

void Group::wait_for_device() const {
  if (device_.is_cpu()) return;
  c10::Event reached(device_.type());
  reached.record(c10::impl::VirtualGuardImpl(device_.type()).getStream(device_));
  const auto deadline = std::chrono::steady_clock::now() + timeout_;
  while (!watch_.guard([&] { return reached.query(); })) {
    if (std::chrono::steady_clock::now() > deadline) watch_.fail("the GPU's work did not end");
    std::this_thread::yield();
  }
}

}  // namespace headrace::trainer
