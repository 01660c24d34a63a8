#pragma once

// Runs a batch's work on an NVIDIA GPU. It opens the driver at run time and links no CUDA library.
// It allocates nothing on the device: memory and streams are the caller's, from PyTorch or
// LibTorch, which use the same primary context. Each call leaves the thread's context as it was.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "transforms/gpu/work.h"

namespace headrace::gpu {

// The memory of one launch. All of it must last until the Launch has finished.
struct Memory {
  // At least BatchWork::staged_bytes(). If what BatchWork::start() got is enough, give that again,
  // and nothing is copied.
  std::span<std::uint8_t> pinned;

  // See BatchWork::workspace_bytes(). Its address is a multiple of 256, and its contents do not
  // matter. Launches on one stream may share it.
  DeviceSpan workspace;

  // The arrays that Destination::output counts.
  std::span<const DeviceSpan> outputs;
};

// A batch that the GPU is making. Its destructor waits for it, so that the memory can go next.
class Launch {
 public:
  virtual ~Launch() = default;

  // Whether wait() would return at once. Throws Error if the GPU has failed.
  [[nodiscard]] virtual bool is_finished() const = 0;

  // Sleeps until the outputs are complete, after which any stream may use them. Returns the slots
  // whose JPEG stream is damaged, in rising order: their pixels mean nothing. Throws Error if the
  // GPU has failed.
  [[nodiscard]] virtual std::vector<int> wait() = 0;
};

class Context;

// Whether this build has the kernels. One without nvcc does not.
[[nodiscard]] bool has_kernels();

// Throws the Error that Device() would for a build without kernels, no driver, too old a driver or
// no GPU. It opens no context.
void check_driver();

class Device {
 public:
  // Loads the kernels on the GPU that PyTorch calls cuda:`index`. Throws Error as check_driver()
  // does, and for a GPU whose architecture the kernels lack.
  explicit Device(int index);

  // Queues the copy to the device and the kernels on `stream`, a CUstream or cudaStream_t of this
  // GPU, and does not wait. `work` may start its next batch at once, in other pinned memory.
  // Throws Error if the driver refuses, as it does in a child of fork().
  [[nodiscard]] std::unique_ptr<Launch> launch(const BatchWork& work, const Memory& memory,
                                               void* stream) const;

 private:
  std::shared_ptr<const Context> context_;
};

}  // namespace headrace::gpu
