#include "trainer/distributed/flat_parameters.h"

#include <algorithm>
#include <cmath>

#include "headrace/torch.h"
#include "trainer/loop/block_host.h"

namespace headrace::trainer {
namespace {

constexpr std::int64_t kAlignment = 16;  // In elements. Kernels prefer aligned weights.

std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

// What autograd has saved are views of this storage, so it must stay while its memory goes.
void set_memory(const at::Tensor& tensor, std::size_t bytes) {
  const c10::Storage& storage = tensor.storage();
  storage.set_data_ptr_noswap(storage.allocator()->allocate(bytes));
  storage.set_nbytes(bytes);
}

void finish(PendingCollective& pending) {
  if (pending) std::exchange(pending, nullptr)();
}

}  // namespace

at::Tensor FlatParameters::Member::view_of_whole(const at::Tensor& whole) const {
  return whole.narrow(0, in_whole, share->parameter.numel()).view(share->extent.shape);
}

at::Tensor FlatParameters::Member::view_of_shard(const at::Tensor& shard) const {
  const at::Tensor run = shard.narrow(0, in_shard, share->extent.count);
  // No view in autograd's eyes, or torch::optim's zero_grad() would refuse it.
  return (share->extent.shape.size() > 1 ? run.unsqueeze(1) : run).variable_data();
}

FlatParameters::FlatParameters(const Mesh& mesh, const DistributedOptions& options,
                               const std::vector<ShardedParameter*>& shares, at::ScalarType type,
                               bool frees_parameters)
    : mesh_(mesh),
      frees_parameters_(frees_parameters),
      gather_type_(options.broadcast_dtype && !frees_parameters ? to_torch(*options.broadcast_dtype)
                                                                : type),
      reduce_type_(options.reduce_dtype ? to_torch(*options.reduce_dtype) : type) {
  // Float16 would overflow if all the dividing came last, and underflow if it came first.
  const double ranks = mesh.all.size();
  if (reduce_type_ == at::kHalf) before_ = std::exp2(std::ceil(std::log2(ranks) / 2));
  if (options.divide_after > 0) before_ = ranks / options.divide_after;
  if (options.divide_before > 0) before_ = options.divide_before;
  after_ = options.divide_after > 0 ? options.divide_after : ranks / before_;

  std::int64_t length = 0;
  for (ShardedParameter* share : shares) {
    members_.push_back({share, length});
    length += round_up(share->parameter.numel(), kAlignment);
  }
  length = round_up(std::max<std::int64_t>(length, 1), mesh.shards.size());
  const std::int64_t own = length / mesh.shards.size();
  const std::int64_t begin = own * mesh.shards.rank();

  whole_ = shares[0]->parameter.new_zeros({length});
  for (const Member& member : members_) {
    member.view_of_whole(whole_).copy_(member.share->parameter.detach());
  }
  shard_ = whole_.narrow(0, begin, own);
  if (frees_parameters || gather_type_ != type) shard_ = shard_.clone();
  if (options.offload) shard_ = shard_.cpu().pin_memory();
  if (whole_.scalar_type() != type) whole_ = whole_.to(type);

  for (Member& member : members_) {
    ShardedParameter& share = *member.share;
    const std::int64_t size = share.parameter.numel();
    share.extent.first = std::clamp<std::int64_t>(begin - member.in_whole, 0, size);
    share.extent.count =
        std::clamp<std::int64_t>(begin + own - member.in_whole, 0, size) - share.extent.first;
    member.in_shard = std::clamp<std::int64_t>(member.in_whole - begin, 0, own);
    share.shard = member.view_of_shard(shard_);
    share.shard.set_requires_grad(share.parameter.requires_grad());
    share.parameter.mutable_grad().reset();
    share.parameter.set_data(member.view_of_whole(whole_));
  }
  if (frees_parameters) release();
}

bool FlatParameters::trains() const {
  return std::ranges::any_of(
      members_, [](const Member& member) { return member.share->shard.requires_grad(); });
}

std::vector<const ShardedParameter*> FlatParameters::shares() const {
  std::vector<const ShardedParameter*> all(members_.size());
  std::ranges::transform(members_, all.begin(), &Member::share);
  return all;
}

void FlatParameters::start_gather() {
  if (gathered_ || gathering_) return;
  if (frees_parameters_) set_memory(whole_, whole_.nbytes());
  const at::Tensor landing = gather_type_ == whole_.scalar_type()
                                 ? whole_
                                 : at::empty_like(whole_, whole_.options().dtype(gather_type_));
  const at::Tensor part = shard_.to(whole_.device(), gather_type_, /*non_blocking=*/true);
  gathering_ = [whole = whole_, landing, wait = mesh_.shards.gather(landing, part)] {
    wait();
    if (!landing.is_same(whole)) whole.copy_(landing);
  };
}

void FlatParameters::gather() {
  start_gather();
  finish(gathering_);
  if (std::exchange(gathered_, true) || !frees_parameters_) return;
  for (const Member& member : members_) {
    set_data_and_keep_link(member.share->parameter, member.view_of_whole(whole_));
  }
}

void FlatParameters::release() {
  if (!gathered_ && !gathering_) return;
  finish(gathering_);
  gathered_ = false;
  if (!frees_parameters_) return;
  // A use outside its block then spoils the loss, where freed memory would crash.
  const at::Tensor missing = whole_.new_full({}, whole_.is_floating_point() ? NAN : 0);
  for (const Member& member : members_) {
    set_data_and_keep_link(member.share->parameter, missing.expand(member.share->extent.shape));
  }
  set_memory(whole_, 0);
}

void FlatParameters::cut_gradients() const {
  for (const Member& member : members_) {
    const auto& [parameter, shard, extent] = *member.share;
    if (!parameter.grad().defined() || !shard.requires_grad() || extent.count == 0) continue;
    shard.mutable_grad() = parameter.grad()
                               .view({-1})
                               .narrow(0, extent.first, extent.count)
                               .view(shard.sizes())
                               .variable_data();
  }
}

void FlatParameters::start_reduce() {
  const at::Tensor packed = at::empty(whole_.sizes(), whole_.options().dtype(reduce_type_));
  std::int64_t filled = 0;
  for (const Member& member : members_) {
    const at::Tensor gradient = std::exchange(member.share->parameter.mutable_grad(), {});
    if (!gradient.defined()) continue;
    if (filled < member.in_whole) packed.slice(0, filled, member.in_whole).zero_();
    member.view_of_whole(packed).copy_(before_ == 1 ? gradient : gradient.div_(before_));
    filled = member.in_whole + gradient.numel();
  }
  packed.slice(0, filled).zero_();
  std::tie(received_, reducing_) = mesh_.shards.scatter_sum(packed);
}

void FlatParameters::finish_reduce(bool sync) {
  if (!gradient_.defined()) gradient_ = at::zeros_like(shard_);
  for (const Member& member : members_) {
    const ShardedParameter& share = *member.share;
    if (share.extent.count > 0 && !share.shard.grad().defined()) {
      member.view_of_shard(gradient_).zero_();
    }
  }
  finish(reducing_);
  // Replicas are averaged and not summed, so that what they share already stays as it is.
  const int replicas = mesh_.replicas.size();
  for (const at::Tensor& row : std::exchange(received_, {}).to(shard_.device()).unbind()) {
    gradient_.add_(row, replicas / after_);
  }
  if (!sync || replicas == 1) return;
  const at::Tensor sent = gradient_.div_(replicas).to(whole_.device(), reduce_type_);
  averaging_ = [gradient = gradient_, sent, wait = mesh_.replicas.sum(sent)] {
    wait();
    if (!sent.is_same(gradient)) gradient.copy_(sent);
  };
}

void FlatParameters::publish_gradients(
    const std::function<bool(const ShardedParameter&)>& is_used) {
  finish(averaging_);
  for (const Member& member : members_) {
    if (member.share->extent.count == 0 || !is_used(*member.share)) continue;
    member.share->shard.mutable_grad() = member.view_of_shard(gradient_);
  }
}

}  // namespace headrace::trainer
