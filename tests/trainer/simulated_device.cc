#include "trainer/simulated_device.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/view_native.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/alloc_cpu.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <deque>

namespace headrace::simulated {
namespace {

// The device's one stream. A position in it is a count of recorded events. It needs no lock, since
// the caller sleeps while autograd's thread works.
class Timeline {
 public:
  std::int64_t record_event() {
    ++recorded_;
    finish_up_to(recorded_ - lag);
    return recorded_;
  }

  [[nodiscard]] bool is_finished(std::int64_t event) const { return event <= finished_; }

  void wait_for_event(std::int64_t event) {
    ++waits;
    finish_up_to(event);
  }

  void wait_for_all() { wait_for_event(++recorded_); }

  void copy_later(const at::Tensor& from, const at::Tensor& to) {
    copies_.push_back({recorded_ + 1, from.clone(), to});
    to.fill_(NAN);
  }

  int lag = 0;
  int waits = 0;
  int running_kernels = 0;  // Their copies to and from the CPU's kernels are not the caller's.

 private:
  struct Copy {
    std::int64_t next_event;
    at::Tensor from;
    at::Tensor to;
  };

  void finish_up_to(std::int64_t event) {
    finished_ = std::max(finished_, event);
    while (!copies_.empty() && is_finished(copies_.front().next_event)) {
      copies_.front().to.copy_(copies_.front().from);
      copies_.pop_front();
    }
  }

  std::int64_t recorded_ = 0;
  std::int64_t finished_ = 0;
  std::deque<Copy> copies_;
};

Timeline timeline;

// Memory of the host, labelled as `device`'s. Its deleter tells it from LibTorch's own.
class LabellingAllocator : public c10::Allocator {
 public:
  explicit LabellingAllocator(c10::Device device) : device_(device) {}

  static void release(void* data) { c10::free_cpu(data); }

  c10::DataPtr allocate(std::size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    return {data, data, release, device_};
  }

  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  c10::Device device_;
};

LabellingAllocator device_allocator(kDevice);
LabellingAllocator pinned_allocator(c10::kCPU);

bool is_pinned(const at::Tensor& host) {
  return host.storage().data_ptr().get_deleter() == LabellingAllocator::release;
}

class Hooks : public at::PrivateUse1HooksInterface {
 public:
  [[nodiscard]] bool isBuilt() const override { return true; }
  [[nodiscard]] bool isAvailable() const override { return true; }
  [[nodiscard]] bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  [[nodiscard]] c10::Allocator* getPinnedMemoryAllocator() const override {
    return &pinned_allocator;
  }
  [[nodiscard]] const at::Generator& getDefaultGenerator(c10::DeviceIndex) const override {
    return at::detail::getDefaultCPUGenerator();
  }
};

class Runtime : public c10::impl::NoOpDeviceGuardImpl<c10::kPrivateUse1> {
 public:
  [[nodiscard]] c10::Device getDevice() const override { return kDevice; }
  [[nodiscard]] c10::Device exchangeDevice(c10::Device) const override { return kDevice; }
  [[nodiscard]] c10::Stream getStream(c10::Device) const noexcept override { return stream_; }
  [[nodiscard]] c10::Stream exchangeStream(c10::Stream) const noexcept override { return stream_; }

  void record(void** event, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {
    if (*event == nullptr) *event = new std::int64_t;
    position(*event) = timeline.record_event();
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete &position(event);
  }
  void block(void*, const c10::Stream&) const override {}  // One stream is always in order.
  bool queryEvent(void* event) const override { return timeline.is_finished(position(event)); }
  double elapsedTime(void* first, void* second, c10::DeviceIndex) const override {
    return static_cast<double>(position(second) - position(first)) * kMillisecondsBetweenEvents;
  }

  void synchronizeEvent(void* event) const override { timeline.wait_for_event(position(event)); }
  void synchronizeStream(const c10::Stream&) const override { timeline.wait_for_all(); }
  void synchronizeDevice(c10::DeviceIndex) const override { timeline.wait_for_all(); }

 private:
  static std::int64_t& position(void* event) { return *static_cast<std::int64_t*>(event); }

  c10::Stream stream_{c10::Stream::DEFAULT, kDevice};
};

const c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

at::Tensor empty(c10::IntArrayRef size, std::optional<at::ScalarType> type,
                 std::optional<at::Layout>, std::optional<at::Device>, std::optional<bool>,
                 std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(size, &device_allocator, kKeys, c10::dtype_or_default(type),
                                   format);
}

at::Tensor empty_strided(c10::IntArrayRef size, c10::IntArrayRef stride,
                         std::optional<at::ScalarType> type, std::optional<at::Layout>,
                         std::optional<at::Device>, std::optional<bool>) {
  return at::detail::empty_strided_generic(size, stride, &device_allocator, kKeys,
                                           c10::dtype_or_default(type));
}

// The same memory, as a tensor of the CPU.
at::Tensor on_host(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), tensor.scalar_type());
}

at::Tensor copy_from(const at::Tensor& from, const at::Tensor& to, bool non_blocking) {
  if (timeline.running_kernels == 0 && from.device() != to.device()) {
    if (!non_blocking || !is_pinned(to.is_cpu() ? to : from)) {
      timeline.wait_for_all();
    } else if (to.is_cpu()) {
      timeline.copy_later(on_host(from), to);
      return to;
    }
  }
  on_host(to).copy_(on_host(from));
  return to;
}

// How a CPU kernel's result gets into the `out` argument, which may still be empty.
at::Tensor copy_from_and_resize(const at::Tensor& from, const at::Tensor& to) {
  if (from.sizes() != to.sizes()) {
    const at::Tensor resized = to.new_empty(from.sizes());
    to.unsafeGetTensorImpl()->set_storage_keep_dtype(resized.storage());
    to.unsafeGetTensorImpl()->set_sizes_contiguous(from.sizes());
  }
  on_host(to).copy_(from);
  return to;
}

void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  // LibTorch tags the ops that hand a value, or a shape that depends on values, to the host.
  if (op.hasTag(at::Tag::data_dependent_output) || op.hasTag(at::Tag::dynamic_output_shape)) {
    timeline.wait_for_all();
  }
  ++timeline.running_kernels;
  const auto finish = c10::make_scope_exit([] { --timeline.running_kernels; });
  at::native::cpu_fallback(op, stack);
}

// LibTorch allows set_data() between the CPU and CUDA, but between other devices only on request.
bool allows_set_data(const at::Tensor&, const at::Tensor&) { return true; }

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("_copy_from", copy_from);
  library.impl("_copy_from_and_resize", copy_from_and_resize);
  library.impl("_has_compatible_shallow_copy_type", allows_set_data);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<run_on_cpu>());
}

// Before main(), since autograd counts the devices once, at the first backward pass.
[[maybe_unused]] const bool kIsRegistered = [] {
  c10::register_privateuse1_backend("simulated");
  c10::impl::registerDeviceGuard(c10::kPrivateUse1, new Runtime);
  c10::SetAllocator(c10::kPrivateUse1, &device_allocator);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  return true;
}();

}  // namespace

void restart(int lag) {
  timeline.wait_for_all();
  timeline.lag = lag;
  timeline.waits = 0;
}

int waits() { return timeline.waits; }

}  // namespace headrace::simulated
