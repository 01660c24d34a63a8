#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "headrace/torch.h"
#include "loader/torch/accelerator.h"

namespace headrace {

// Turns a loader's batches into tensors, pinned and on the device if it has an accelerator.
class Feed : public std::enable_shared_from_this<Feed> {
 public:
  explicit Feed(std::unique_ptr<Accelerator> accelerator) : accelerator_(std::move(accelerator)) {}

  // Has the workers write straight into pinned memory.
  [[nodiscard]] LoaderOptions supplying(LoaderOptions options);

  [[nodiscard]] at::Tensor tensor_of(const Column& column);

 private:
  [[nodiscard]] at::Tensor pinned_view(const Array& array);

  std::unique_ptr<Accelerator> accelerator_;
  std::mutex mutex_;
  std::map<const void*, at::Tensor> in_use_;
};

}  // namespace headrace
