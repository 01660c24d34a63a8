#include "trainer/distributed/world.h"

#include <ATen/DeviceAccelerator.h>

#include <cstdio>
#include <cstring>

#include "headrace/error.h"
#include "trainer/checkpoint/files.h"

namespace headrace::trainer {
namespace {

at::Device claim_device(at::DeviceType type) {
  if (type == at::kCPU) return type;
  const int count = type == at::kCUDA && at::hasCUDA() ? at::accelerator::deviceCount() : 0;
  if (count == 0) throw ArgumentError(c10::str("LibTorch finds no ", type, " device; use the CPU"));
  // A launcher may show each rank only its own.
  const auto index = static_cast<at::DeviceIndex>(local_rank() % count);
  at::accelerator::setDeviceIndex(index);
  return {type, index};
}

std::chrono::milliseconds timeout_of(const WorldOptions& options) {
  if (!(options.timeout >= 1 && options.timeout <= 1e6)) {
    throw ArgumentError("the ranks' timeout must be from 1 to 1,000,000 seconds");
  }
  return std::chrono::milliseconds(std::llround(1000 * options.timeout));
}

std::string text_of_rank(const World& world, int rank, const std::string& own) {
  const std::int64_t sent = world.rank() == rank ? std::ssize(own) : 0;
  const auto size = world.sum(at::scalar_tensor(sent, at::kLong)).item<std::int64_t>();
  const at::Tensor bytes = at::zeros({size + 1}, at::kByte);
  std::memcpy(bytes.data_ptr(), own.data(), sent);
  return {static_cast<const char*>(world.sum(bytes).data_ptr()), static_cast<std::size_t>(size)};
}

}  // namespace

World::Impl::Impl(const WorldOptions& options)
    : device(claim_device(options.device)), meeting(meet(timeout_of(options))), watch(meeting) {
  try {
    (void)all();
  } catch (...) {
    (void)watch.stop(/*own_error=*/true);
    throw;
  }
}

const Group& World::Impl::group(int count, int stride) {
  const int rank = meeting.ranks.rank;
  std::vector<int> members(count);
  for (int i = 0; i < count; ++i) members[i] = rank + (i - rank / stride % count) * stride;
  return groups_.try_emplace(members, meeting, watch, members, device).first->second;
}

World::World(const WorldOptions& options) : impl_(std::make_unique<Impl>(options)) {}

World::~World() {
  const bool unwinding = std::uncaught_exceptions() > impl_->exceptions_at_start;
  try {
    if (!unwinding && !impl_->watch.has_failed()) barrier();
  } catch (const std::exception& error) {  // A rank was lost after the last collective.
    say(c10::str("headrace: ", error.what()));
    (void)std::fflush(nullptr);
    std::_Exit(1);
  }
  bool failed = impl_->watch.stop(unwinding);
  try {
    // So that no rank closes a connection, or the store, that another still uses.
    if (!failed) impl_->all().handle()->getBackend(at::kCPU)->barrier()->wait();
  } catch (const std::exception&) {
    failed = true;
  }
  // Closing a group waits for its collectives, which may now never end.
  if (failed) [[maybe_unused]]
    const Impl* kept = impl_.release();
}

int World::rank() const { return impl_->meeting.ranks.rank; }
int World::size() const { return impl_->meeting.ranks.world_size; }
at::Device World::device() const { return impl_->device; }

std::function<at::Tensor()> World::start_sum(const at::Tensor& values) const {
  at::Tensor total = values.detach().clone(at::MemoryFormat::Contiguous);
  return [total, wait = impl_->all().sum(total)] {
    wait();
    return total;
  };
}

bool World::any(bool here) const {
  return sum(at::scalar_tensor(here ? 1 : 0, at::kInt)).item<int>() > 0;
}

void World::require_same(const std::map<std::string, std::string>& facts) const {
  std::string own;
  for (const auto& [key, value] : facts) own += c10::str(key, '\0', value, '\0');
  const std::string first = text_of_rank(*this, 0, own);
  const at::Tensor differs = at::zeros({size()}, at::kInt);
  differs[rank()].fill_(own != first ? 1 : 0);
  const at::Tensor odd = sum(differs).nonzero();
  if (odd.numel() == 0) return;

  const int other = odd[0].item<int>();
  std::map<std::string, std::array<std::string, 2>> values;
  for (int side = 0; const std::string& text : {first, text_of_rank(*this, other, own)}) {
    std::istringstream lines(text);
    for (std::string key; std::getline(lines, key, '\0');) {
      std::getline(lines, values[key][side], '\0');
    }
    ++side;
  }
  // A key that both have tends to be the cause of those that one lacks.
  const auto& [key, pair] = *std::ranges::max_element(values, {}, [](const auto& item) {
    const auto& [left, right] = item.second;
    return left == right ? 0 : left.empty() || right.empty() ? 1 : 2;
  });
  throw ArgumentError(c10::str(
      "the ranks differ: ", key, " is ", pair[0].empty() ? "unset" : pair[0], " on rank 0 but ",
      pair[1].empty() ? "unset" : pair[1], " on rank ", other, "; give them all the same"));
}

}  // namespace headrace::trainer
