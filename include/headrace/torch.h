#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <optional>
#include <string_view>

#include "headrace/loader.h"
#include "headrace/transforms.h"

namespace headrace {

[[nodiscard]] at::ScalarType to_torch(DType dtype);

// Shares the array's memory, and keeps it alive.
[[nodiscard]] at::Tensor to_torch(const Array& array);

// A batch as tensors. None is a copy, and each stays valid for as long as it is held.
struct TorchBatch {
  // Throws ArgumentError if the batch has no such field.
  [[nodiscard]] at::Tensor operator[](std::string_view name) const {
    return to_torch(arrays[name]);
  }
  [[nodiscard]] std::int64_t size() const { return arrays.size(); }

  Batch arrays;       // For text, shapes and indices.
  at::Tensor data;    // The first image field, or else the first field.
  at::Tensor target;  // The first label, or else the first other field. Undefined if there is none.
};

// A Loader whose batches are tensors.
//
//   for (auto& batch : loader) step(batch.data, batch.target);
class TorchLoader : public Loader {
 public:
  using Loader::Loader;

  EpochIterator<TorchLoader, TorchBatch> begin() {
    begin_epoch();
    return EpochIterator<TorchLoader, TorchBatch>(*this);
  }

  std::optional<TorchBatch> next(const std::function<void()>& poll = {});
};

}  // namespace headrace
