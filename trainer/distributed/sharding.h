#pragma once

// Splits a model into FlatParameters, and decides when each is gathered, released and reduced.
//
// Under zero1 and zero2 the parameters stay whole, in buckets by size. Under fsdp each block is
// one FlatParameters, which is whole only while the block runs. LibTorch has no hooks on modules,
// so the forward pass notes which sequence numbers autograd gave to each visit of a block. In the
// backward pass, a hook on each node then gathers the block that made the node.
//
// All ranks must start the same collectives in the same order. So that order follows only from the
// visits and from the order of the buckets, and never from which parameters a rank has used.

#include <cstdint>
#include <deque>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "headrace/trainer/model.h"
#include "trainer/distributed/flat_parameters.h"
#include "trainer/loop/block_host.h"

namespace torch::autograd {
struct Node;
}  // namespace torch::autograd

namespace headrace::trainer {

class Sharding : private BlockHost {
 public:
  // `parameters` are in the order of the model's. All arguments but `model` must outlive this.
  Sharding(const Mesh& mesh, const DistributedOptions& options, const Model& model,
           std::vector<ShardedParameter>& parameters);

  [[nodiscard]] at::Tensor forward(const Model& model, const at::Tensor& input);

  // The backward pass of zero2, fsdp and mesh.
  void backward(const at::Tensor& loss, bool sync);

  // Under zero1, this follows the backward pass of Replicas.
  void slice_gradients() const;

  // Makes the next forward pass see the shards' new values.
  void share_update(bool frozen_too);

 private:
  using Graph = std::unordered_set<torch::autograd::Node*>;
  using PostHooks = std::vector<std::pair<torch::autograd::Node*, std::uintptr_t>>;

  // One run of a block. The autograd nodes that it made have numbers in [first_node, end_node).
  struct Visit {
    FlatParameters* flat;
    std::uint64_t first_node;
    std::uint64_t end_node;
  };

  void split_by_size();
  void split_by_block(const Model& model);

  bool enter(const at::Tensor& parameter) override;
  void leave() override;

  // 1 for each parameter that `graph` leads to, and else 0.
  [[nodiscard]] at::Tensor used_parameters(const Graph& graph) const;
  void reduce_buckets_when_ready(const Graph& graph, PostHooks& hooks);
  void gather_blocks_when_reached(const Graph& graph);

  void go_back_to(std::size_t visit);
  void end_current_visit();
  void reduce(FlatParameters& flat);
  void finish_last_reduce();
  void reduce_ready_buckets();

  const Mesh& mesh_;
  const DistributedOptions& options_;
  std::vector<ShardedParameter>& parameters_;
  bool frees_parameters_;
  c10::intrusive_ptr<BlockHostLink> link_ = c10::make_intrusive<BlockHostLink>();

  std::deque<FlatParameters> flats_;
  std::size_t first_block_ = 0;  // The entries of flats_ before this one belong to no block.
  std::unordered_map<const c10::TensorImpl*, std::size_t> flat_of_;

  std::vector<Visit> visits_;  // Those that no backward pass has gone through yet.
  bool in_block_ = false;
  bool needs_forward_pass_ = false;  // A backward pass has freed the parameters since the last.

  // The state of the current backward pass.
  bool sync_ = true;
  std::size_t current_visit_ = 0;
  std::vector<int> missing_gradients_;  // For each of flats_.
  std::vector<FlatParameters*> unreduced_;
  FlatParameters* reducing_ = nullptr;
};

}  // namespace headrace::trainer
