#pragma once

#include <cuda.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/assert.h"
#include "transforms/gpu/device.h"

namespace headrace::gpu {

// Gives a Device the memory and the stream that PyTorch would. No context is current between its
// calls, so the launcher must bring its own.
class TestGpu {
 public:
  struct Result {
    Bytes output;
    std::vector<int> damaged;
  };

  TestGpu() : device(0) {
    HEADRACE_ASSERT(cuDevicePrimaryCtxRetain(&context_, 0) == CUDA_SUCCESS);
    require([&] { return cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING); });
  }
  TestGpu(const TestGpu&) = delete;
  TestGpu& operator=(const TestGpu&) = delete;
  ~TestGpu() {
    free_all();
    in_context([&] { return cuStreamDestroy(stream); });
    cuDevicePrimaryCtxRelease(0);
  }

  // See emulate().
  static void set_order(int order) {
    setenv("CUDA_STAND_IN_ORDER", std::to_string(order).c_str(), /*overwrite=*/1);
  }

  // These two last until free_all().
  std::span<std::uint8_t> pinned(std::size_t bytes) {
    void* memory = nullptr;
    require([&] { return cuMemHostAlloc(&memory, bytes, 0); });
    pinned_.push_back(memory);
    return {static_cast<std::uint8_t*>(memory), bytes};
  }

  DeviceSpan allocate(std::size_t bytes) {
    CUdeviceptr address = 0;
    require([&] { return cuMemAlloc(&address, bytes); });
    allocated_.push_back(address);
    return {address, bytes};
  }

  void free_all() {
    for (void* memory : pinned_) in_context([&] { return cuMemFreeHost(memory); });
    for (const CUdeviceptr address : allocated_) in_context([&] { return cuMemFree(address); });
    pinned_.clear();
    allocated_.clear();
  }

  Bytes read(const DeviceSpan& span) {
    const std::span<std::uint8_t> copy = pinned(span.bytes);
    require([&] { return cuMemcpyDtoHAsync(copy.data(), span.address, span.bytes, stream); });
    require([&] { return cuStreamSynchronize(stream); });
    return {copy.begin(), copy.end()};
  }

  // Runs work that has one output, and that was started with no pinned memory. It ends with
  // free_all().
  Result run(const BatchWork& work, std::size_t output_bytes, std::size_t budget = SIZE_MAX) {
    const DeviceSpan output = allocate(output_bytes);
    const Memory memory{
        pinned(work.staged_bytes()), allocate(work.workspace_bytes(budget)), {&output, 1}};
    Result result;
    result.damaged = device.launch(work, memory, stream)->wait();
    result.output = read(output);
    free_all();
    return result;
  }

  template <typename Call>
  CUresult in_context(const Call& call) {
    HEADRACE_ASSERT(cuCtxPushCurrent(context_) == CUDA_SUCCESS);
    const CUresult result = call();
    cuCtxPopCurrent(&context_);
    return result;
  }

  const Device device;
  CUstream stream = nullptr;

 private:
  template <typename Call>
  void require(const Call& call) {
    HEADRACE_ASSERT(in_context(call) == CUDA_SUCCESS);
  }

  CUcontext context_ = nullptr;
  std::vector<void*> pinned_;
  std::vector<CUdeviceptr> allocated_;
};

}  // namespace headrace::gpu
