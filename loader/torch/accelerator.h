#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

namespace headrace {

// Every call that needs a GPU. Tests put a slow, simulated one in its place.
class Accelerator {
 public:
  virtual ~Accelerator() = default;

  // Page-locked uint8 memory from LibTorch's cache, which gives it out again only after every copy
  // from it has finished, whoever started the copy. Any thread may call this.
  virtual at::Tensor pinned(std::int64_t bytes) = 0;

  // Starts a copy to the device. Work that is queued later on the current stream waits for it.
  virtual at::Tensor send(const at::Tensor& host) = 0;
};

// Null if there is no GPU. For a CPU `device` it pins, and sends nothing.
std::unique_ptr<Accelerator> find_accelerator(at::Device device);

}  // namespace headrace
