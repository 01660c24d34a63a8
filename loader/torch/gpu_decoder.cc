#include "loader/torch/gpu_decoder.h"

#include <bit>
#include <utility>

#include "headrace/torch.h"

namespace headrace {
namespace {

std::uintptr_t address_of(const at::Tensor& tensor) {
  return std::bit_cast<std::uintptr_t>(tensor.data_ptr());
}

bool has_room(const at::Tensor& buffer, std::size_t bytes) {
  return buffer.defined() && buffer.nbytes() >= bytes;
}

}  // namespace

std::vector<at::Tensor> Decoding::tensors_of(std::size_t column) const {
  std::vector<at::Tensor> found;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (batch_->tensors()[i].column == column) found.push_back(tensors_[i]);
  }
  return found;
}

std::vector<std::int64_t> Decoding::finish() {
  std::vector<std::int64_t> damaged = batch_->wait(*launch_);
  if (!damaged.empty() || !batch_->is_checked()) return damaged;
  std::vector<at::Tensor> copies;
  std::vector<std::uintptr_t> addresses;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    copies.push_back(tensors_[i].flatten().narrow(0, 0, batch_->tensors()[i].checked_values).cpu());
    addresses.push_back(address_of(copies.back()));
  }
  batch_->check(addresses);
  return {};
}

std::unique_ptr<Decoding> GpuDecoder::start(std::shared_ptr<const GpuBatch> batch,
                                            const at::Tensor& staging) {
  auto decoding = std::make_unique<Decoding>();
  std::vector<gpu::Address> addresses;
  for (const GpuTensor& tensor : batch->tensors()) {
    decoding->tensors_.push_back(accelerator_.empty(tensor.shape, to_torch(tensor.dtype)));
    addresses.push_back(address_of(decoding->tensors_.back()));
  }
  const std::size_t workspace_bytes = batch->workspace_bytes();
  if (!has_room(workspace_, workspace_bytes)) {
    workspace_ = accelerator_.empty({static_cast<std::int64_t>(workspace_bytes)}, at::kByte);
  }
  decoding->workspace_ = workspace_;
  decoding->pinned_ = staging;
  if (!has_room(staging, batch->staged_bytes())) {
    decoding->pinned_ = accelerator_.pinned(static_cast<std::int64_t>(batch->staged_bytes()));
  }
  const std::span pinned(decoding->pinned_.data_ptr<std::uint8_t>(), decoding->pinned_.nbytes());
  decoding->launch_ = batch->launch(device_, pinned, {address_of(workspace_), workspace_.nbytes()},
                                    addresses, accelerator_.side_stream());
  decoding->batch_ = std::move(batch);
  return decoding;
}

}  // namespace headrace
