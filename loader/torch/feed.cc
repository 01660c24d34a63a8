#include "loader/torch/feed.h"

#include <ATen/ops/from_blob.h>

namespace headrace {

LoaderOptions Feed::supplying(LoaderOptions options) {
  if (!accelerator_) return options;
  options.allocate = [self = shared_from_this()](std::size_t bytes) -> std::shared_ptr<void> {
    if (bytes == 0) return nullptr;
    const at::Tensor buffer = self->accelerator_->pinned(static_cast<std::int64_t>(bytes));
    const std::scoped_lock lock(self->mutex_);
    self->in_use_[buffer.data_ptr()] = buffer;
    return {buffer.data_ptr(), [self](void* address) {
              const std::scoped_lock lock(self->mutex_);
              self->in_use_.erase(address);
            }};
  };
  return options;
}

// A view, since the cache finds a copy's source by its storage. With from_blob, it would miss the
// copy of a slice, and give out the memory too early.
at::Tensor Feed::pinned_view(const Array& array) {
  const std::scoped_lock lock(mutex_);
  const auto buffer = in_use_.find(array.data());
  if (buffer == in_use_.end()) return to_torch(array);
  return buffer->second.narrow(0, 0, static_cast<std::int64_t>(array.size_bytes()))
      .view(to_torch(array.dtype()))
      .view(array.shape());
}

at::Tensor Feed::tensor_of(const Column& column) {
  const auto send = [&](const at::Tensor& host) {
    return accelerator_ ? accelerator_->send(host) : host;
  };
  if (column.type == FieldType::kText || column.type == FieldType::kBytes) {
    return pinned_view(column.values);
  }
  at::Tensor values = send(pinned_view(column.values));
  if (!column.pending) return values;
  const auto per_channel = [&](std::vector<float> numbers) {
    const at::Tensor all = send(at::from_blob(numbers.data(), {std::ssize(numbers)}).clone());
    return column.pending->channels_last ? all : all.view({-1, 1, 1});
  };
  return values.sub(per_channel(column.pending->offset))
      .mul_(per_channel(column.pending->scale))
      .to(to_torch(column.pending->dtype));
}

}  // namespace headrace
