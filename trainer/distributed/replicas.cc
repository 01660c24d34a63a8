#include "trainer/distributed/replicas.h"

#include <algorithm>
#include <torch/csrc/distributed/c10d/logger.hpp>
#include <torch/csrc/distributed/c10d/reducer.hpp>
#include <type_traits>

#include "headrace/error.h"

namespace headrace::trainer {
namespace {

// From LibTorch 2.11 on, the Reducer also takes a list of bucket sizes. An empty list keeps the one
// size for all.
template <typename... Arguments>
std::shared_ptr<c10d::Reducer> make_reducer(const Arguments&... arguments) {
  if constexpr (std::is_constructible_v<c10d::Reducer, Arguments...>) {
    return std::make_shared<c10d::Reducer>(arguments...);
  } else {
    return std::make_shared<c10d::Reducer>(arguments..., std::vector<std::int64_t>());
  }
}

}  // namespace

Replicas::Replicas(const Group& group, const std::vector<at::Tensor>& parameters,
                   const DistributedOptions& options)
    : group_(group),
      trained_(parameters),
      can_accumulate_in_buckets_(options.bucket_views && !options.find_unused) {
  std::erase_if(trained_, [](const at::Tensor& parameter) { return !parameter.requires_grad(); });
  const auto bytes = static_cast<std::size_t>(options.bucket_mb * (1 << 20));
  // No computation overlaps the reduce of the bucket that is ready last, so that bucket is small.
  const std::size_t last_bytes = std::min<std::size_t>(bytes, c10d::kDefaultFirstBucketBytes);
  auto buckets =
      std::get<0>(c10d::compute_bucket_assignment_by_size(trained_, {last_bytes, bytes}));
  std::ranges::reverse(buckets);
  const std::vector<bool> no_sparse_gradients;
  const std::unordered_map<std::size_t, std::string> no_names;
  reducer_ = make_reducer(trained_, buckets, group.handle(), no_sparse_gradients, bytes,
                          options.find_unused, options.bucket_views, no_names, last_bytes,
                          /*skip_all_reduce_unused_params=*/false, /*use_python_reducer=*/false);
  logger_ = std::make_shared<c10d::Logger>(reducer_);
  reducer_->set_logger(logger_);
}

Replicas::~Replicas() = default;

void Replicas::backward(const at::Tensor& loss, bool sync) {
  group_.watchdog().guard([&] {
    reducer_->rebuild_buckets();  // Once, in the order in which the first pass made the gradients.
    if (sync) {
      reducer_->prepare_for_forward();
      reducer_->prepare_for_backward({loss});
    } else if (can_accumulate_in_buckets_) {
      accumulate_in_buckets();
    }
    loss.backward();
  });
  try {
    reducer_->check_finalized();
  } catch (const c10::Error&) {
    throw ArgumentError("some parameters got no gradient; set distributed.find_unused to true");
  }
  // torch::optim's zero_grad() refuses what autograd knows to be a view.
  for (const at::Tensor& parameter : trained_) {
    at::Tensor& gradient = parameter.mutable_grad();
    if (gradient.defined() && gradient.is_view()) gradient = gradient.variable_data();
  }
}

// Points the gradients at the buckets before a pass that does not sync. Without this, the sums over
// microbatches would be a second copy of all the gradients.
void Replicas::accumulate_in_buckets() const {
  for (const c10d::GradBucket& bucket : reducer_->get_grad_buckets(/*return_zero_tensors=*/false)) {
    std::int64_t offset = 0;
    for (const at::Tensor& parameter : bucket.getParameters()) {
      if (!parameter.grad().defined() && parameter.is_non_overlapping_and_dense()) {
        parameter.mutable_grad() =
            bucket.getBuffer().as_strided(parameter.sizes(), parameter.strides(), offset).zero_();
      }
      offset += parameter.numel();
    }
  }
}

}  // namespace headrace::trainer
