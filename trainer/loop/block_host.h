#pragma once

// How a BlockScope finds the Sharding that gathers its block. All that it is given is a parameter,
// so under fsdp each parameter carries a link, in the slot that LibTorch keeps for such metadata.

#include <ATen/core/Tensor.h>

#include <utility>

namespace headrace::trainer {

// What a BlockScope reports to.
class BlockHost {
 public:
  virtual ~BlockHost() = default;

  // Returns false if the parameter is in no block. leave() must then not be called.
  virtual bool enter(const at::Tensor& parameter) = 0;
  virtual void leave() = 0;
};

// All the parameters of a sharded model share one.
struct BlockHostLink : c10::BackendMeta {
  BlockHost* host = nullptr;  // Set only during a forward pass.
};

inline void attach_link(const at::Tensor& parameter, c10::intrusive_ptr<BlockHostLink> link) {
  parameter.unsafeGetTensorImpl()->set_backend_meta(std::move(link));
}

// Null unless `parameter` belongs to a model that is in a forward pass under fsdp.
[[nodiscard]] inline BlockHost* block_host_of(const at::Tensor& parameter) {
  if (!parameter.defined()) return nullptr;
  const c10::BackendMeta* metadata = parameter.unsafeGetTensorImpl()->get_backend_meta();
  const auto* link = dynamic_cast<const BlockHostLink*>(metadata);
  return link != nullptr ? link->host : nullptr;
}

// Tensor::set_data() alone would drop the link.
inline void set_data_and_keep_link(const at::Tensor& parameter, const at::Tensor& data) {
  c10::TensorImpl& tensor = *parameter.unsafeGetTensorImpl();
  c10::intrusive_ptr<c10::BackendMeta> link = tensor.get_backend_meta_intrusive_ptr();
  parameter.set_data(data);
  if (link) tensor.set_backend_meta(std::move(link));
}

}  // namespace headrace::trainer
