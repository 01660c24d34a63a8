#pragma once

#include <vector>

#include "headrace/trainer/options.h"
#include "trainer/checkpoint/shard_files.h"
#include "trainer/distributed/group.h"

namespace headrace::trainer {

struct Mesh {
  const Group& all;
  const Group& shards;    // The ranks that together hold the model once.
  const Group& replicas;  // Those that hold the same shard as this one.
};

// One parameter, and this rank's share of it. Under ddp they are the same tensor.
struct ShardedParameter {
  at::Tensor parameter;
  at::Tensor shard;
  Extent extent;
};

// Some parameters, end to end in one buffer, of which each rank owns an equal stretch. One
// collective gathers them all, and one reduces their gradients.
class FlatParameters {
 public:
  // Fills in the shares. With `frees_parameters`, the parameters exist, as `type`, only while
  // gathered.
  FlatParameters(const Mesh& mesh, const DistributedOptions& options,
                 const std::vector<ShardedParameter*>& shares, at::ScalarType type,
                 bool frees_parameters);

  [[nodiscard]] bool trains() const;

  // These do nothing if the parameters are gathered already, or on their way.
  void start_gather();
  void gather();

  // The next gather takes the shards' values anew.
  void release();

  // Gives the shards their part of gradients that are whole and already averaged.
  void cut_gradients() const;

  // These move the parameters' gradients, averaged, into a sum that the shards' are views of. With
  // `sync`, that is then averaged with the other replicas'.
  void start_reduce();
  void finish_reduce(bool sync);

  // Waits for the replicas. Shards whose parameters no rank has used keep no gradient.
  void publish_gradients(const std::function<bool(const ShardedParameter&)>& is_used);

  [[nodiscard]] std::vector<const ShardedParameter*> shares() const;

 private:
  struct Member {
    ShardedParameter* share;
    std::int64_t in_whole = 0;
    std::int64_t in_shard = 0;

    [[nodiscard]] at::Tensor view_of_whole(const at::Tensor& whole) const;
    [[nodiscard]] at::Tensor view_of_shard(const at::Tensor& shard) const;
  };

  const Mesh& mesh_;
  bool frees_parameters_;
  at::ScalarType gather_type_;
  at::ScalarType reduce_type_;
  double before_ = 1;  // What divides the gradients before the reduce, and after it.
  double after_ = 1;

  std::vector<Member> members_;
  at::Tensor whole_;
  at::Tensor shard_;
  at::Tensor gradient_;
  at::Tensor received_;

  bool gathered_ = true;
  PendingCollective gathering_;
  PendingCollective reducing_;
  PendingCollective averaging_;
};

}  // namespace headrace::trainer
