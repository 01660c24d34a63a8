#include "loader/torch/accelerator.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <dlfcn.h>

#include <cstdint>

#include "headrace/error.h"

namespace headrace {
namespace {

// It goes through c10's interface for any device, so one build serves a CPU and a CUDA LibTorch.
class Cuda : public ComputingAccelerator {
 public:
  explicit Cuda(at::Device device)
      : device_(device.is_cuda() && device.has_index() ? device : runtime_.getDevice()),
        side_(runtime_.getStreamFromGlobalPool(device_)) {}

  at::Tensor pinned(std::int64_t bytes) override {
    // Pinning opens a context on the current GPU, which may be another rank's.
    const c10::DeviceGuard guard(device_);
    return at::empty({bytes}, at::TensorOptions(at::kByte).pinned_memory(true));
  }

  at::Tensor send(const at::Tensor& host) override {
    const c10::StreamGuard guard(side_);
    return host.to(device_, /*non_blocking=*/true);
  }

  void receive(const at::Tensor& sent) override {
    const c10::Stream current = runtime_.getStream(device_);
    c10::Event copied(at::kCUDA);
    copied.record(side_);
    copied.block(current);
    sent.record_stream(current);
  }

  [[nodiscard]] int index() const override { return device_.index(); }

  // c10's interface hides the handle. This function of LibTorch's stable C interface gives it, and
  // only a CUDA LibTorch has it.
  [[nodiscard]] void* side_stream() const override {
    using GetCurrentStream = std::int32_t (*)(std::int32_t device, void** stream);
    static const auto get_current_stream = reinterpret_cast<GetCurrentStream>(
        dlsym(RTLD_DEFAULT, "aoti_torch_get_current_cuda_stream"));
    const c10::StreamGuard guard(side_);
    void* stream = nullptr;
    if (get_current_stream == nullptr || get_current_stream(index(), &stream) != 0) {
      throw Error("this LibTorch does not give the handle of a CUDA stream; decode on the CPU");
    }
    return stream;
  }

  at::Tensor empty(at::IntArrayRef shape, at::ScalarType type) override {
    const c10::StreamGuard guard(side_);
    return at::empty(shape, at::TensorOptions(type).device(device_));
  }

 private:
  c10::impl::VirtualGuardImpl runtime_{at::kCUDA};
  at::Device device_;
  c10::Stream side_;
};

}  // namespace

std::unique_ptr<ComputingAccelerator> find_accelerator(at::Device device) {
  if (!at::hasCUDA()) return nullptr;
  at::globalContext().lazyInitDevice(at::kCUDA);
  if (device.is_cuda() && device.index() >= at::detail::getCUDAHooks().deviceCount()) {
    throw ArgumentError("device is " + device.str() + ", but this process sees no such GPU");
  }
  return std::make_unique<Cuda>(device);
}

}  // namespace headrace
