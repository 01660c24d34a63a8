#pragma once

#include <deque>
#include <unordered_map>
#include <vector>

#include "headrace/trainer/model.h"
#include "trainer/distributed/flat_parameters.h"
#include "trainer/loop/block_host.h"

namespace headrace::trainer {

// Cuts a model into FlatParameters, and says when each is gathered, released and reduced. The order
// of the collectives never depends on which parameters a rank has used.
class Sharding : private BlockHost {
 public:
  // `shares` has one for each of the model's parameters.
  Sharding(const Mesh& mesh, const DistributedOptions& options, const Model& model,
           std::vector<ShardedParameter>& shares);

  [[nodiscard]] at::Tensor forward(const Model& model, const at::Tensor& input);

  // For gradients that are sharded; else cut_gradients() follows the pass.
  void backward(const at::Tensor& loss, bool sync);
  void cut_gradients() const;

  void share_update(bool frozen_too);

 private:
  // One run of a block, and the numbers of the autograd nodes that it made.
  struct Visit {
    FlatParameters* flat;
    std::uint64_t first_node;
    std::uint64_t end_node;
  };

  void cut_by_size();
  void cut_by_block(const Model& model);

  bool enter(const at::Tensor& parameter) override;
  void leave() override;

  void go_back_to(std::size_t visit);
  void reduce(FlatParameters& flat);
  void reduce_those_ready();

  const Mesh& mesh_;
  const DistributedOptions& options_;
  std::vector<ShardedParameter>& shares_;
  bool frees_parameters_;
  c10::intrusive_ptr<BlockHostLink> link_ = c10::make_intrusive<BlockHostLink>();

  // Those that are in no block come first.
  std::deque<FlatParameters> flats_;
  std::size_t first_block_ = 0;
  std::unordered_map<const c10::TensorImpl*, std::size_t> flat_of_;

  std::vector<Visit> visits_;  // That no backward pass has gone through yet.
  bool in_block_ = false;
  bool freed_ = false;  // By a backward pass, with no forward pass since.

  // Of the backward pass in hand.
  bool sync_ = true;
  std::size_t current_visit_ = 0;
  std::vector<int> awaited_;  // Gradients, by FlatParameters.
  std::vector<FlatParameters*> unreduced_;
  FlatParameters* reducing_ = nullptr;
};

}  // namespace headrace::trainer
