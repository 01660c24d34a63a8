#include "trainer/distributed/flat_parameters.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "base/assert.h"
#include "headrace/torch.h"
#include "trainer/loop/block_host.h"

namespace headrace::trainer {
namespace {

constexpr std::int64_t kAlignment = 16;  // In elements. Kernels prefer aligned weights.

std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

// Replaces a tensor's memory but keeps its storage, of which autograd has saved views.
void reallocate(const at::Tensor& tensor, std::size_t bytes) {
  const c10::Storage& storage = tensor.storage();
  storage.set_data_ptr_noswap(storage.allocator()->allocate(bytes));
  storage.set_nbytes(bytes);
}

void wait_for(PendingCollective& pending) {
  if (pending) std::exchange(pending, nullptr)();
}

}  // namespace

at::Tensor FlatParameters::Member::view_of_whole(const at::Tensor& whole) const {
  return whole.narrow(0, offset_in_whole, sharded->parameter.numel()).view(sharded->extent.shape);
}

at::Tensor FlatParameters::Member::view_of_shard(const at::Tensor& shard) const {
  at::Tensor elements = shard.narrow(0, offset_in_shard, sharded->extent.count);
  // Optimizers tell biases and norms from matrices by whether they have one dimension.
  if (sharded->extent.shape.size() > 1) elements = elements.unsqueeze(1);
  // Autograd must not know it for a view, or torch::optim's zero_grad() would refuse it.
  return elements.variable_data();
}

FlatParameters::FlatParameters(const Mesh& mesh, const DistributedOptions& options,
                               const std::vector<ShardedParameter*>& parameters,
                               at::ScalarType type, bool frees_parameters)
    : mesh_(mesh), frees_parameters_(frees_parameters), gather_type_(type), reduce_type_(type) {
  HEADRACE_ASSERT(!parameters.empty());
  if (options.broadcast_dtype && !frees_parameters)
    gather_type_ = to_torch(*options.broadcast_dtype);
  if (options.reduce_dtype) reduce_type_ = to_torch(*options.reduce_dtype);
  choose_divisors(options);
  fill_whole(parameters);

  const std::int64_t shard_length = whole_.numel() / mesh.shards.size();
  shard_ = whole_.narrow(0, shard_length * mesh.shards.rank(), shard_length);
  // The shard is the optimizer's exact copy, so it must not be freed or rounded with the whole.
  if (frees_parameters || gather_type_ != type) shard_ = shard_.clone();
  if (options.offload) shard_ = shard_.cpu().pin_memory();
  if (whole_.scalar_type() != type) whole_ = whole_.to(type);

  for (Member& member : members_) point_at_buffers(member);
  if (frees_parameters) release();
}

void FlatParameters::choose_divisors(const DistributedOptions& options) {
  const double ranks = mesh_.all.size();
  if (options.divide_before > 0) {
    divisor_before_ = options.divide_before;
  } else if (options.divide_after > 0) {
    divisor_before_ = ranks / options.divide_after;
  } else if (reduce_type_ == at::kHalf) {
    // Float16 would overflow if all the dividing came last, and underflow if it came first.
    divisor_before_ = std::exp2(std::ceil(std::log2(ranks) / 2));
  }
  divisor_after_ = options.divide_after > 0 ? options.divide_after : ranks / divisor_before_;
}

void FlatParameters::fill_whole(const std::vector<ShardedParameter*>& parameters) {
  std::int64_t length = 0;
  for (ShardedParameter* sharded : parameters) {
    members_.push_back({sharded, length});
    length += round_up(sharded->parameter.numel(), kAlignment);
  }
  length = round_up(std::max<std::int64_t>(length, 1), mesh_.shards.size());
  whole_ = parameters[0]->parameter.new_zeros({length});
  for (const Member& member : members_) {
    member.view_of_whole(whole_).copy_(member.sharded->parameter.detach());
  }
}

void FlatParameters::point_at_buffers(Member& member) const {
  auto& [parameter, shard, extent] = *member.sharded;
  // This rank's part of the buffer, counted from the parameter's first element.
  const std::int64_t own_begin = shard_.numel() * mesh_.shards.rank() - member.offset_in_whole;
  const std::int64_t own_end = own_begin + shard_.numel();
  extent.first = std::clamp<std::int64_t>(own_begin, 0, parameter.numel());
  extent.count = std::clamp<std::int64_t>(own_end, 0, parameter.numel()) - extent.first;
  member.offset_in_shard = std::clamp<std::int64_t>(-own_begin, 0, shard_.numel());

  shard = member.view_of_shard(shard_);
  shard.set_requires_grad(parameter.requires_grad());
  parameter.mutable_grad().reset();
  parameter.set_data(member.view_of_whole(whole_));
}

bool FlatParameters::requires_grad() const {
  return std::ranges::any_of(
      members_, [](const Member& member) { return member.sharded->shard.requires_grad(); });
}

std::vector<const ShardedParameter*> FlatParameters::parameters() const {
  std::vector<const ShardedParameter*> all(members_.size());
  std::ranges::transform(members_, all.begin(), &Member::sharded);
  return all;
}

void FlatParameters::start_gather() {
  if (gathered_ || gathering_) return;
  if (frees_parameters_) reallocate(whole_, whole_.nbytes());
  at::Tensor received = whole_;
  if (gather_type_ != whole_.scalar_type())
    received = whole_.new_empty(whole_.sizes(), gather_type_);
  const at::Tensor part = shard_.to(whole_.device(), gather_type_, /*non_blocking=*/true);
  gathering_ = [whole = whole_, received, wait = mesh_.shards.gather(received, part)] {
    wait();
    if (!received.is_same(whole)) whole.copy_(received);
  };
}

void FlatParameters::gather() {
  start_gather();
  wait_for(gathering_);
  if (gathered_) return;
  gathered_ = true;
  if (!frees_parameters_) return;
  for (const Member& member : members_) {
    set_data_and_keep_link(member.sharded->parameter, member.view_of_whole(whole_));
  }
}

void FlatParameters::release() {
  if (!gathered_ && !gathering_) return;
  wait_for(gathering_);
  gathered_ = false;
  if (!frees_parameters_) return;
  // A parameter that is used outside its block then makes the loss NaN, and does not crash.
  const at::Tensor missing = whole_.new_full({}, whole_.is_floating_point() ? NAN : 0);
  for (const Member& member : members_) {
    set_data_and_keep_link(member.sharded->parameter, missing.expand(member.sharded->extent.shape));
  }
  reallocate(whole_, 0);
}

void FlatParameters::slice_gradients() const {
  for (const Member& member : members_) {
    const auto& [parameter, shard, extent] = *member.sharded;
    if (!parameter.grad().defined() || !shard.requires_grad() || extent.count == 0) continue;
    const at::Tensor own = parameter.grad().view({-1}).narrow(0, extent.first, extent.count);
    shard.mutable_grad() = own.view(shard.sizes()).variable_data();
  }
}

void FlatParameters::start_reduce() {
  const at::Tensor packed = at::empty(whole_.sizes(), whole_.options().dtype(reduce_type_));
  std::int64_t filled = 0;  // Padding and missing gradients become zeros.
  for (const Member& member : members_) {
    const at::Tensor gradient = std::exchange(member.sharded->parameter.mutable_grad(), {});
    if (!gradient.defined()) continue;
    if (filled < member.offset_in_whole) packed.slice(0, filled, member.offset_in_whole).zero_();
    if (divisor_before_ != 1) gradient.div_(divisor_before_);
    member.view_of_whole(packed).copy_(gradient);
    filled = member.offset_in_whole + gradient.numel();
  }
  packed.slice(0, filled).zero_();
  std::tie(received_, reducing_) = mesh_.shards.scatter_sum(packed);
}

void FlatParameters::finish_reduce(bool sync) {
  if (!gradient_.defined()) gradient_ = at::zeros_like(shard_);
  // A shard whose gradient the optimizer has cleared starts a new sum.
  for (const Member& member : members_) {
    const ShardedParameter& sharded = *member.sharded;
    if (sharded.extent.count > 0 && !sharded.shard.grad().defined()) {
      member.view_of_shard(gradient_).zero_();
    }
  }
  wait_for(reducing_);
  // The replicas' sums are averaged and not added, so a part that was averaged after an earlier
  // microbatch keeps its value. The factor `replicas` here makes up for that.
  const int replicas = mesh_.replicas.size();
  const at::Tensor rows = std::exchange(received_, {}).to(shard_.device());
  for (const at::Tensor& row : rows.unbind()) gradient_.add_(row, replicas / divisor_after_);
  if (!sync || replicas == 1) return;
  const at::Tensor sent = gradient_.div_(replicas).to(whole_.device(), reduce_type_);
  averaging_ = [gradient = gradient_, sent, wait = mesh_.replicas.sum(sent)] {
    wait();
    if (!sent.is_same(gradient)) gradient.copy_(sent);
  };
}

void FlatParameters::publish_gradients(
    const std::function<bool(const ShardedParameter&)>& is_used) {
  wait_for(averaging_);
  for (const Member& member : members_) {
    if (member.sharded->extent.count == 0 || !is_used(*member.sharded)) continue;
    member.sharded->shard.mutable_grad() = member.view_of_shard(gradient_);
  }
}

}  // namespace headrace::trainer
