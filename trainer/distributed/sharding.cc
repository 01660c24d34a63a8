#include "trainer/distributed/sharding.h"

#include <ATen/SequenceNumber.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <set>
#include <unordered_set>

#include "headrace/error.h"
#include "headrace/torch.h"
#include "trainer/distributed/supported.h"

namespace headrace::trainer {
namespace {

using torch::autograd::Node;
using torch::autograd::variable_list;

class NodeHook : public torch::autograd::FunctionPreHook, public torch::autograd::FunctionPostHook {
 public:
  explicit NodeHook(std::function<void()> call) : call_(std::move(call)) {}

  variable_list operator()(const variable_list& gradients) override {
    call_();
    return gradients;
  }
  variable_list operator()(const variable_list& outputs, const variable_list& /*inputs*/) override {
    return (*this)(outputs);
  }

 private:
  std::function<void()> call_;
};

std::unordered_set<Node*> graph_below(const at::Tensor& loss) {
  std::unordered_set<Node*> found;
  for (std::vector<Node*> stack = {loss.grad_fn().get()}; !stack.empty();) {
    Node* node = stack.back();
    stack.pop_back();
    if (node == nullptr || !found.insert(node).second) continue;
    for (const auto& edge : node->next_edges()) stack.push_back(edge.function.get());
  }
  return found;
}

std::string module_of(const std::string& name) { return name.substr(0, name.rfind('.') + 1); }

}  // namespace

Sharding::Sharding(const Mesh& mesh, const DistributedOptions& options, const Model& model,
                   std::vector<ShardedParameter>& shares)
    : mesh_(mesh),
      options_(options),
      shares_(shares),
      frees_parameters_(shards_parameters(options.strategy)) {
  if (frees_parameters_) {
    cut_by_block(model);
    for (const ShardedParameter& share : shares) attach_link(share.parameter, link_);
  } else {
    cut_by_size();
  }
  for (std::size_t i = 0; i < flats_.size(); ++i) {
    for (const ShardedParameter* share : flats_[i].shares()) {
      flat_of_[share->parameter.unsafeGetTensorImpl()] = i;
    }
  }
}

void Sharding::cut_by_size() {
  for (auto next = shares_.begin(); next != shares_.end();) {
    const at::Tensor first = next->parameter;
    std::vector<ShardedParameter*> bucket;
    double room = options_.bucket_mb * (1 << 20);
    do {
      room -= static_cast<double>(next->parameter.nbytes());
      bucket.push_back(&*next++);
    } while (next != shares_.end() && static_cast<double>(next->parameter.nbytes()) <= room &&
             next->parameter.dtype() == first.dtype() &&
             next->parameter.requires_grad() == first.requires_grad());
    flats_.emplace_back(mesh_, options_, bucket, first.scalar_type(), /*frees_parameters=*/false);
  }
  first_block_ = flats_.size();
}

void Sharding::cut_by_block(const Model& model) {
  // Batch norm wants its weights in the type of its statistics.
  std::set<std::string> with_buffers;
  for (const auto& [name, buffer] : model.buffers) {
    if (!buffer.is_floating_point()) continue;
    if (options_.buffer_dtype) buffer.set_data(buffer.to(to_torch(*options_.buffer_dtype)));
    if (name.ends_with("running_mean")) with_buffers.insert(module_of(name));
  }
  using Types = std::pair<at::ScalarType, at::ScalarType>;  // Stored, and gathered.
  std::map<std::pair<std::ptrdiff_t, Types>, std::vector<ShardedParameter*>>
      groups;  // Block -1 is the rest.
  std::map<std::ptrdiff_t, Types> block_types;
  for (std::size_t i = 0; i < shares_.size(); ++i) {
    const std::string& name = model.parameters[i].first;
    const at::Tensor& parameter = shares_[i].parameter;
    const bool is_norm = with_buffers.contains(module_of(name));
    const auto& wanted = is_norm ? options_.buffer_dtype : options_.compute_dtype;
    const Types types = {parameter.scalar_type(), wanted && parameter.is_floating_point()
                                                      ? to_torch(*wanted)
                                                      : parameter.scalar_type()};
    const auto found = std::ranges::find_if(
        model.blocks, [&](const std::string& block) { return name.starts_with(block + "."); });
    const std::ptrdiff_t block = found - model.blocks.begin();
    const bool fits =
        found != model.blocks.end() && block_types.emplace(block, types).first->second == types;
    groups[{fits ? block : -1, types}].push_back(&shares_[i]);
  }
  for (std::ptrdiff_t block = 0; block < std::ssize(model.blocks); ++block) {
    if (block_types.contains(block)) continue;
    throw ArgumentError("the block '" + model.blocks[block] + "' has no parameter of its own");
  }
  for (const auto& [key, shares] : groups) {
    flats_.emplace_back(mesh_, options_, shares, key.second.second, /*frees_parameters=*/true);
    if (key.first < 0) ++first_block_;
  }
}

at::Tensor Sharding::forward(const Model& model, const at::Tensor& input) {
  if (!frees_parameters_) return model.forward(input);
  freed_ = false;
  for (std::size_t i = 0; i <= first_block_ && i < flats_.size(); ++i) flats_[i].start_gather();
  for (std::size_t i = 0; i < first_block_; ++i) flats_[i].gather();

  link_->host = this;
  const auto unlink = c10::make_scope_exit([&] { link_->host = nullptr; });
  const bool casts = options_.compute_dtype && input.is_floating_point();
  at::Tensor output = model.forward(casts ? input.to(to_torch(*options_.compute_dtype)) : input);
  if (!output.requires_grad() && visits_.empty() && options_.reshard_after_forward) {
    for (std::size_t i = first_block_; i < flats_.size(); ++i) flats_[i].release();
  }
  return output;
}

bool Sharding::enter(const at::Tensor& parameter) {
  const auto found = flat_of_.find(parameter.unsafeGetTensorImpl());
  if (found == flat_of_.end() || found->second < first_block_) return false;
  if (in_block_) throw ArgumentError("a BlockScope lies within another; blocks cannot nest");
  const std::size_t index = found->second;
  flats_[index].gather();
  if (index + 1 < flats_.size()) flats_[index + 1].start_gather();
  visits_.push_back({&flats_[index], at::sequence_number::peek()});
  in_block_ = true;
  return true;
}

void Sharding::leave() {
  in_block_ = false;
  Visit& visit = visits_.back();
  visit.end_node = at::sequence_number::peek();
  const bool recorded = visit.end_node > visit.first_node;
  // The backward pass begins with the last block.
  if (options_.reshard_after_forward && !(recorded && visit.flat == &flats_.back())) {
    visit.flat->release();
  }
  if (!recorded) visits_.pop_back();
}

void Sharding::backward(const at::Tensor& loss, bool sync) {
  if (std::exchange(freed_, frees_parameters_)) {
    throw ArgumentError(
        "under fsdp one backward pass ends all earlier forward passes; "
        "add their losses, or follow each with its own backward pass");
  }
  sync_ = sync;
  current_visit_ = visits_.size();
  unreduced_.clear();
  for (FlatParameters& flat : flats_) {
    if (flat.trains()) unreduced_.push_back(&flat);
  }

  const std::unordered_set<Node*> graph = graph_below(loss);
  std::vector<std::pair<Node*, std::uintptr_t>> hooks;
  const auto unhook = c10::make_scope_exit([&] {
    for (const auto& [node, key] : hooks) node->del_post_hook(key);
  });
  awaited_.assign(flats_.size(), 0);
  const at::Tensor users = at::zeros({std::ssize(shares_)}, at::kInt);
  for (std::size_t i = 0; i < shares_.size(); ++i) {
    const at::Tensor& parameter = shares_[i].parameter;
    Node* accumulator = torch::autograd::impl::try_get_grad_accumulator(parameter).get();
    if (!graph.contains(accumulator)) continue;
    users.data_ptr<int>()[i] = 1;
    if (frees_parameters_) continue;
    int& awaited = ++awaited_[flat_of_[parameter.unsafeGetTensorImpl()]];
    hooks.emplace_back(accumulator, accumulator->add_post_hook(std::make_unique<NodeHook>([&] {
      if (--awaited == 0) reduce_those_ready();
    })));
  }
  // Autograd runs its nodes from the newest to the oldest, and so the visits in reverse.
  for (Node* node : graph) {  // NOLINT(bugprone-nondeterministic-pointer-iteration-order)
    const auto visit = std::ranges::upper_bound(visits_, node->sequence_nr(), {}, &Visit::end_node);
    if (visit == visits_.end() || node->sequence_nr() < visit->first_node) continue;
    node->add_pre_hook(
        std::make_unique<NodeHook>([this, index = visit - visits_.begin()] { go_back_to(index); }));
  }

  const PendingCollective users_counted = mesh_.all.sum(users);
  loss.backward();
  go_back_to(0);
  visits_.clear();
  current_visit_ = 0;
  while (!unreduced_.empty()) reduce(*unreduced_.back());
  if (reducing_ != nullptr) std::exchange(reducing_, nullptr)->finish_reduce(sync_);
  users_counted();
  for (FlatParameters& flat : flats_) {
    if (frees_parameters_) flat.release();
    flat.publish_gradients([&](const ShardedParameter& share) {
      return share.shard.requires_grad() && users.data_ptr<int>()[&share - shares_.data()] > 0;
    });
  }
}

void Sharding::go_back_to(std::size_t visit) {
  while (current_visit_ > visit) {
    if (current_visit_ < visits_.size()) {
      FlatParameters* const left = visits_[current_visit_].flat;
      const auto earlier = std::span(visits_).first(current_visit_);
      if (earlier.back().flat != left) left->release();
      if (left->trains() && std::ranges::count(earlier, left, &Visit::flat) == 0) reduce(*left);
    }
    visits_[--current_visit_].flat->gather();
    if (current_visit_ > 0) visits_[current_visit_ - 1].flat->start_gather();
  }
}

// One at a time, which bounds the memory in flight.
void Sharding::reduce(FlatParameters& flat) {
  if (reducing_ != nullptr) std::exchange(reducing_, nullptr)->finish_reduce(sync_);
  flat.start_reduce();
  reducing_ = &flat;
  std::erase(unreduced_, &flat);
}

void Sharding::reduce_those_ready() {
  for (auto i = std::ssize(flats_) - 1; i >= 0 && awaited_[i] == 0; --i) {
    if (!unreduced_.empty() && unreduced_.back() == &flats_[i]) reduce(flats_[i]);
  }
}

void Sharding::cut_gradients() const {
  for (const FlatParameters& flat : flats_) flat.cut_gradients();
}

void Sharding::share_update(bool frozen_too) {
  visits_.clear();
  FlatParameters* arriving = nullptr;
  for (FlatParameters& flat : flats_) {
    if (!frees_parameters_ && !frozen_too && !flat.trains()) continue;
    flat.release();
    if (frees_parameters_) continue;
    flat.start_gather();
    if (arriving != nullptr) arriving->gather();
    arriving = &flat;
  }
  if (arriving != nullptr) arriving->gather();
}

}  // namespace headrace::trainer
