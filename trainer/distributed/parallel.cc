#include <c10/util/ScopeExit.h>

#include <set>

#include "headrace/error.h"
#include "trainer/distributed/replicas.h"
#include "trainer/distributed/sharding.h"
#include "trainer/distributed/shared_random.h"
#include "trainer/distributed/supported.h"
#include "trainer/distributed/world.h"
#include "trainer/loop/clipping.h"

namespace headrace::trainer {
namespace {

// How many ranks together hold the optimizer's state once.
int count_shards(const DistributedOptions& options, int ranks) {
  if (options.strategy != Strategy::kMesh) return options.strategy == Strategy::kDdp ? 1 : ranks;
  const std::int64_t shards =
      options.shard > 0 ? options.shard : ranks / std::max<std::int64_t>(options.replicate, 1);
  if (shards < 1 || ranks % shards != 0 ||
      (options.replicate > 0 && options.replicate * shards != ranks)) {
    throw ArgumentError(
        c10::str("distributed.replicate × distributed.shard must be the number of "
                 "ranks, which is ",
                 ranks, "; change them, or launch another number"));
  }
  return static_cast<int>(shards);
}

void check_model(const World& world, const Model& model, const DistributedOptions& options) {
  const auto type = [](std::optional<DType> dtype) { return dtype ? name_of(*dtype) : "-"; };
  std::map<std::string, std::string> facts = {
      {"the strategy", std::to_string(static_cast<int>(options.strategy))},
      {"bucket_mb", c10::str(options.bucket_mb)},
      {"the mesh", c10::str(options.replicate, "×", options.shard)},
      {"broadcast_dtype", c10::str(type(options.broadcast_dtype))},
      {"reduce_dtype", c10::str(type(options.reduce_dtype))},
      {"compute_dtype", c10::str(type(options.compute_dtype))},
      {"the list of blocks", c10::Join(", ", model.blocks)}};
  std::set<const c10::TensorImpl*> seen;
  for (const auto& [name, tensor] : model.weights()) {
    facts["the model's " + name] = c10::str(tensor.dtype(), tensor.sizes(), " in place ",
                                            seen.size(), tensor.requires_grad() ? "" : ", fixed");
    if (tensor.device() != world.device()) {
      throw ArgumentError(c10::str("'", name, "' is on ", tensor.device(),
                                   "; move the model to this rank's device, ", world.device()));
    }
    if (!seen.insert(tensor.unsafeGetTensorImpl()).second) {
      throw ArgumentError("'" + name + "' has a second name in the model; register it once");
    }
  }
  if (model.parameters.empty()) throw ArgumentError("the model has no parameters to distribute");
  if (!(options.bucket_mb > 0)) throw ArgumentError("distributed.bucket_mb must be above 0");
  check_offload(options, world.device());
  world.require_same(facts);
}

std::vector<at::Tensor> without_names(const Tensors& named) {
  std::vector<at::Tensor> tensors(named.size());
  std::ranges::transform(named, tensors.begin(), &Tensors::value_type::second);
  return tensors;
}

}  // namespace

struct Parallel::Impl {
  Impl(const World& world, Model whole, const DistributedOptions& options, const Mesh& mesh)
      : world(world), whole(std::move(whole)), options(options), mesh(mesh) {}

  const World& world;
  const Model whole;
  const DistributedOptions options;
  const Mesh mesh;

  std::vector<ShardedParameter> shares;
  std::map<std::string, std::size_t, std::less<>> share_named;
  std::vector<bool> trained;
  std::optional<Sharding> sharding;  // All but ddp.
  std::optional<Replicas> replicas;  // ddp and zero1, from the first backward pass.
  Model sharded;

  bool buffers_differ = false;
  bool in_backward = false;
  bool accumulating = false;
  bool loaded = false;

  at::Tensor forward(const at::Tensor& input) {
    if (options.broadcast_buffers && std::exchange(buffers_differ, false)) {
      mesh.all.broadcast(without_names(whole.buffers));
    }
    at::Tensor output = sharding ? sharding->forward(whole, input) : whole.forward(input);
    if (output.requires_grad()) {
      output.register_hook([this](const at::Tensor& /*gradient*/) {
        if (!in_backward) throw ArgumentError("use Parallel::backward(loss) for loss.backward()");
      });
    }
    return output;
  }

  void notice_what_trains() {
    for (std::size_t i = 0; i < shares.size(); ++i) {
      const bool trains = shares[i].parameter.requires_grad();
      if (trains == trained[i]) continue;
      if (!options.follow_trainable) {
        throw ArgumentError("requires_grad of '" + whole.parameters[i].first +
                            "' has changed; set follow_trainable to true");
      }
      trained[i] = trains;
      shares[i].shard.set_requires_grad(trains);
      shares[i].shard.mutable_grad().reset();
      replicas.reset();
    }
  }

  // Under zero1 the optimizer clears only its shards' gradients, so each step starts afresh here.
  void backward_with_whole_gradients(const at::Tensor& loss, bool last, bool sync) {
    if (!std::exchange(accumulating, !last) && sharding) {
      for (const ShardedParameter& share : shares) {
        share.parameter.mutable_grad().reset();
        share.shard.mutable_grad().reset();
      }
    }
    if (!replicas) replicas.emplace(mesh.all, without_names(whole.parameters), options);
    replicas->backward(loss, sync);
    if (sharding && last) sharding->cut_gradients();
  }

  // The parameter that a checkpoint's tensor belongs to, or null.
  [[nodiscard]] const ShardedParameter* owner(std::string_view name) const {
    if (name.starts_with("optimizer.")) {
      name = name.substr(0, name.rfind('.'));
    } else if (!name.starts_with("model.")) {
      return nullptr;
    }
    const auto found = share_named.find(name.substr(name.find('.') + 1));
    return found == share_named.end() ? nullptr : &shares[found->second];
  }
};

Parallel::Parallel(const World& world, const Model& model, const DistributedOptions& options) {
  check_model(world, model, options);
  const int shards = count_shards(options, world.size());
  World::Impl& ranks = *world.impl_;
  const Mesh mesh{ranks.all(), ranks.group(shards), ranks.group(world.size() / shards, shards)};
  impl_ = std::make_unique<Impl>(world, model, options, mesh);
  Impl& self = *impl_;
  if (options.sync_at_start) self.mesh.all.broadcast(without_names(model.weights()));
  for (const auto& [name, parameter] : model.parameters) {
    self.share_named[name] = self.shares.size();
    self.shares.push_back({parameter, parameter, {parameter.sizes().vec(), 0, parameter.numel()}});
    self.trained.push_back(parameter.requires_grad());
  }
  if (options.strategy != Strategy::kDdp) {
    self.sharding.emplace(self.mesh, self.options, model, self.shares);
  }
  self.sharded = model;
  self.sharded.forward = [&self](const at::Tensor& input) { return self.forward(input); };
  self.sharded.parallel = this;
  for (auto& [name, tensor] : self.sharded.parameters) {
    tensor = self.shares[self.share_named[name]].shard;
  }
}

Parallel::~Parallel() = default;

const World& Parallel::world() const { return impl_->world; }
const Model& Parallel::model() const { return impl_->sharded; }

void Parallel::backward(const at::Tensor& loss, bool last) {
  Impl& self = *impl_;
  self.notice_what_trains();
  self.in_backward = true;
  const auto end = c10::make_scope_exit([&] { self.in_backward = false; });
  const bool sync = last || !self.options.no_sync;
  if (self.options.strategy == Strategy::kDdp || self.options.strategy == Strategy::kZero1) {
    self.backward_with_whole_gradients(loss, last, sync);
  } else {
    self.sharding->backward(loss, sync);
  }
  self.buffers_differ = sync;
}

at::Tensor Parallel::clip_gradients(double max_norm) {
  std::vector<at::Tensor> gradients;
  for (const ShardedParameter& share : impl_->shares) {
    if (share.shard.grad().defined()) gradients.push_back(share.shard.grad());
  }
  // A rank may hold no gradient at all.
  at::Tensor square = impl_->shares[0].shard.new_zeros({}, at::kDouble);
  if (!gradients.empty()) square = total_norm(gradients).to(at::kDouble).square();
  impl_->mesh.shards.sum(square)();
  at::Tensor norm = square.sqrt();
  clip_to_norm(gradients, norm, max_norm);
  return norm;
}

void Parallel::share_update() {
  if (impl_->sharding) impl_->sharding->share_update(std::exchange(impl_->loaded, false));
}

at::Tensor Parallel::whole(const std::string& name, const at::Tensor& shard) const {
  const ShardedParameter* share = impl_->owner("model." + name);
  if (share == nullptr) throw ArgumentError("the model has no parameter '" + name + "'");
  at::Tensor all = share->shard.new_zeros(share->extent.shape);
  if (shard.defined()) {
    all.view({-1})
        .narrow(0, share->extent.first, share->extent.count)
        .copy_(shard.detach().reshape({-1}));
  }
  impl_->mesh.shards.sum(all)();
  return all;
}

void Parallel::save(const std::filesystem::path& run_dir, std::int64_t step, const TensorFile& file,
                    std::int64_t keep) const {
  const Mesh& mesh = impl_->mesh;
  const int rank = world().rank();
  const std::int64_t id = shared_random_number(world());
  TensorFile head{.metadata = file.metadata};
  Tensors own;
  Extents extents;
  for (const auto& [name, tensor] : file.tensors) {
    const ShardedParameter* share = impl_->owner(name);
    if (share == nullptr) {
      (name.starts_with("rank.") ? own : head.tensors).emplace_back(name, tensor);
      continue;
    }
    // Replicas take turns.
    if ((share - impl_->shares.data()) % mesh.replicas.size() != mesh.replicas.rank()) continue;
    const Extent& extent = share->extent;
    const bool is_shard = tensor.sizes() == share->shard.sizes();
    const bool leads = share->parameter.numel() == 0 ? mesh.shards.rank() == 0
                                                     : extent.first == 0 && extent.count > 0;
    if (!leads && !(is_shard && extent.count > 0)) continue;
    own.emplace_back(name, tensor);
    if (is_shard) extents[name] = extent;
  }
  save_shard(run_dir, {step, id, rank}, own, extents);
  world().barrier();
  if (rank == 0) {
    name_shards(head, id, world().size());
    save_checkpoint(run_dir, step, head, keep);
  }
  world().barrier();
}

std::optional<Checkpoint> Parallel::load(const std::filesystem::path& run_dir,
                                         const TensorFile& like) {
  Extents wanted;
  for (const auto& [name, tensor] : like.tensors) {
    const ShardedParameter* share = impl_->owner(name);
    if (impl_->sharding && share != nullptr && tensor.sizes() == share->shard.sizes()) {
      wanted[name] = share->extent;
    }
  }
  std::optional<Checkpoint> checkpoint =
      load_checkpoint(run_dir, wanted, /*report=*/world().rank() == 0);
  world().require_same(
      {{"the newest checkpoint's step", checkpoint ? std::to_string(checkpoint->step) : ""}});
  if (!checkpoint) return checkpoint;
  for (auto& [name, tensor] : checkpoint->file.tensors) {
    if (wanted.contains(name)) tensor = tensor.view(impl_->owner(name)->shard.sizes());
  }
  impl_->loaded = true;
  return checkpoint;
}

}  // namespace headrace::trainer
