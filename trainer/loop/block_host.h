#pragma once

#include <ATen/core/Tensor.h>

namespace headrace::trainer {

// What a BlockScope reports to, during a forward pass under fsdp.
class BlockHost {
 public:
  static inline thread_local BlockHost* current = nullptr;

  virtual ~BlockHost() = default;

  // False if the parameter is in no block, and there is then nothing to leave.
  virtual bool enter(const at::Tensor& parameter) = 0;
  virtual void leave() = 0;
};

}  // namespace headrace::trainer
