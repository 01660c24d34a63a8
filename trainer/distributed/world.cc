#include "trainer/distributed/world.h"

#include <ATen/DeviceAccelerator.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <sstream>

#include "base/assert.h"
#include "headrace/error.h"
#include "trainer/checkpoint/files.h"

namespace headrace::trainer {
namespace {

at::Device claim_device(at::DeviceType type) {
  if (type == at::kCPU) return type;
  if (type != at::kCUDA || !at::hasCUDA()) {
    throw ArgumentError(c10::str("LibTorch finds no ", type, " device; use the CPU"));
  }
  // A launcher may show each rank only its own GPU. Group refuses ranks that end up with the same.
  const at::DeviceIndex count = at::accelerator::deviceCount();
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

// The text that the rank `sender` gives as `own`.
std::string broadcast_text(const World& world, int sender, const std::string& own) {
  const std::int64_t sent = world.rank() == sender ? std::ssize(own) : 0;
  const auto size = world.sum(at::scalar_tensor(sent, at::kLong)).item<std::int64_t>();
  const at::Tensor bytes = at::zeros({size + 1}, at::kByte);  // One more, so it is never empty.
  std::memcpy(bytes.data_ptr(), own.data(), sent);
  const at::Tensor received = world.sum(bytes);
  return {static_cast<const char*>(received.data_ptr()), static_cast<std::size_t>(size)};
}

using Facts = std::map<std::string, std::string>;

std::string encode_facts(const Facts& facts) {
  std::string text;
  for (const auto& [key, value] : facts) text += c10::str(key, '\0', value, '\0');
  return text;
}

Facts decode_facts(const std::string& text) {
  Facts facts;
  std::istringstream items(text);
  for (std::string key; std::getline(items, key, '\0');) std::getline(items, facts[key], '\0');
  return facts;
}

// A key that both have with different values tends to be the cause of those that one lacks.
std::string most_telling_difference(const Facts& left, const Facts& right) {
  for (const auto& [key, value] : left) {
    if (right.contains(key) && right.at(key) != value) return key;
  }
  std::vector<std::pair<std::string, std::string>> unmatched;
  std::ranges::set_symmetric_difference(left, right, std::back_inserter(unmatched));
  HEADRACE_ASSERT(!unmatched.empty());
  return unmatched.front().first;
}

std::string value_or_unset(const Facts& facts, const std::string& key) {
  const auto found = facts.find(key);
  if (found == facts.end() || found->second.empty()) return "unset";
  return found->second;
}

}  // namespace

World::Impl::Impl(const WorldOptions& options)
    : device(claim_device(options.device)),
      rendezvous(join_rendezvous(timeout_of(options))),
      watchdog(rendezvous) {
  try {
    (void)all();
  } catch (...) {
    (void)watchdog.stop(/*own_error=*/true);
    throw;
  }
}

const Group& World::Impl::group(int count, int stride) {
  const int rank = rendezvous.ranks.rank;
  const int position = rank / stride % count;
  const int first = rank - position * stride;
  std::vector<int> members(count);
  for (int i = 0; i < count; ++i) members[i] = first + i * stride;
  return groups_.try_emplace(members, rendezvous, watchdog, members, device).first->second;
}

bool World::Impl::shut_down() {
  try {
    for (const auto& [members, group] : groups_) group.shut_down();
    // No rank may close a connection, or the store, that another still uses.
    all().handle()->getBackend(at::kCPU)->barrier()->wait();
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

void World::Impl::abort() const {
  try {
    for (const auto& [members, group] : groups_) group.abort();
  } catch (const std::exception& error) {
    say("headrace: NCCL could not be stopped: " + first_line(error));
  }
}

World::World(const WorldOptions& options) : impl_(std::make_unique<Impl>(options)) {}

World::~World() {
  const bool unwinding = std::uncaught_exceptions() > impl_->exceptions_at_start;
  try {
    if (!unwinding && !impl_->watchdog.has_failed()) barrier();
  } catch (const std::exception& error) {  // A rank was lost after the last collective.
    say(c10::str("headrace: ", error.what()));
    (void)std::fflush(nullptr);
    std::_Exit(1);
  }
  const bool failed = impl_->watchdog.stop(/*own_error=*/unwinding);
  if (!failed && impl_->shut_down()) return;
  // A group's destructor waits for its collectives, which may now never end. So they are leaked.
  impl_.release()->abort();
}

int World::rank() const { return impl_->rendezvous.ranks.rank; }
int World::size() const { return impl_->rendezvous.ranks.world_size; }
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

void World::barrier() const {
  (void)any(false);
  impl_->all().wait_for_device();
}

void World::require_same(const std::map<std::string, std::string>& facts) const {
  const std::string own = encode_facts(facts);
  const std::string first = broadcast_text(*this, 0, own);
  const at::Tensor differs = at::zeros({size()}, at::kInt);
  if (own != first) differs[rank()].fill_(1);
  const at::Tensor differing_ranks = sum(differs).nonzero();
  if (differing_ranks.numel() == 0) return;

  const int other = differing_ranks[0].item<int>();
  const Facts on_first = decode_facts(first);
  const Facts on_other = decode_facts(broadcast_text(*this, other, own));
  const std::string key = most_telling_difference(on_first, on_other);
  throw ArgumentError(c10::str("the ranks differ: ", key, " is ", value_or_unset(on_first, key),
                               " on rank 0 but ", value_or_unset(on_other, key), " on rank ", other,
                               "; give them all the same"));
}

}  // namespace headrace::trainer
