#include "transforms/gpu/device.h"

#include <fmt/format.h>

#include <array>
#include <iterator>
#include <string>
#include <utility>

#include "base/threads.h"
#include "headrace/error.h"
#include "transforms/gpu/driver.h"
#include "transforms/gpu/schedule.h"

// What nvcc has made of kernels.cu: machine code for each architecture, and PTX for later ones.
asm(".pushsection .rodata\n"
    ".balign 16\n"
    ".globl headrace_gpu_fatbin\n"
    ".hidden headrace_gpu_fatbin\n"
    "headrace_gpu_fatbin:\n"
    ".incbin \"" HEADRACE_FATBIN
    "\"\n"
    ".popsection\n");
extern "C" [[gnu::visibility("hidden")]] const unsigned char headrace_gpu_fatbin[];

namespace headrace::gpu {

// A GPU's primary context, with the kernels loaded. Launches share it, so it outlasts their work.
class Context {
 public:
  // Makes the context the thread's current one for a scope.
  class Entered {
   public:
    explicit Entered(const Context& context) : driver_(context.driver) {
      context.home_.refuse_if_inherited("GPU decoder");
      driver_.check(driver_.cuCtxPushCurrent(context.context_), "enter its context");
    }
    Entered(const Entered&) = delete;
    Entered& operator=(const Entered&) = delete;
    ~Entered() {
      CUcontext left = nullptr;
      driver_.cuCtxPopCurrent(&left);
    }

   private:
    const Driver& driver_;
  };

  Context() = default;
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  ~Context() {
    if (context_ == nullptr || home_.is_inherited()) return;
    if (module_ != nullptr) clean_up([&] { driver.cuModuleUnload(module_); });
    driver.cuDevicePrimaryCtxRelease(device_);
  }

  // Apart from the constructor, so that the destructor releases what a failure leaves.
  void load(int index) {
    driver.check(driver.cuDeviceGet(&device_, index), fmt::format("open as cuda:{}", index));
    driver.check(driver.cuDevicePrimaryCtxRetain(&context_, device_), "open its context");
    const Entered entered(*this);
    CUmodule module = nullptr;
    check_loaded(driver.cuModuleLoadData(&module, headrace_gpu_fatbin));
    module_ = module;
    for (std::size_t i = 0; i < functions_.size(); ++i) {
      check_loaded(driver.cuModuleGetFunction(&functions_[i], module_, kKernelNames[i]));
    }
  }

  // Runs `release` in the context, for a destructor. It does nothing in a forked child, nor once
  // the driver has shut down at the process's exit.
  template <typename Release>
  void clean_up(const Release& release) const {
    if (home_.is_inherited() || driver.cuCtxPushCurrent(context_) != CUDA_SUCCESS) return;
    release();
    CUcontext left = nullptr;
    driver.cuCtxPopCurrent(&left);
  }

  [[nodiscard]] CUfunction function(Kernel kernel) const {
    return functions_[static_cast<int>(kernel)];
  }

  const Driver driver;

 private:
  void check_loaded(CUresult result) const {
    if (result == CUDA_ERROR_NO_BINARY_FOR_GPU) {
      throw Error(fmt::format(
          "this build has no kernels for the architecture of {}. It has them for compute "
          "capability {} and later; {}",
          describe_gpu(), HEADRACE_OLDEST_CAPABILITY, kUseTheCpu));
    }
    if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION ||
        result == CUDA_ERROR_JIT_COMPILER_NOT_FOUND) {
      throw Error(fmt::format(
          "this build has no machine code for the architecture of {}, and the driver is too old "
          "to compile some, or lacks its compiler. Install a driver for CUDA {}.{} or later; {}",
          describe_gpu(), CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10, kUseTheCpu));
    }
    driver.check(result, "load the kernels");
  }

  [[nodiscard]] std::string describe_gpu() const {
    std::array<char, 256> name = {};
    driver.check(driver.cuDeviceGetName(name.data(), name.size() - 1, device_), "give its name");
    const auto attribute = [&](CUdevice_attribute which) {
      int value = 0;
      driver.check(driver.cuDeviceGetAttribute(&value, which, device_), "give its architecture");
      return value;
    };
    return fmt::format("the {}, whose compute capability is {}.{}", name.data(),
                       attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                       attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
  }

  HomeProcess home_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  CUmodule module_ = nullptr;
  std::array<CUfunction, std::size(kKernelNames)> functions_ = {};
};

namespace {

class StreamLaunch final : public Launch {
 public:
  StreamLaunch(std::shared_ptr<const Context> context, CUstream stream)
      : context_(std::move(context)), driver_(context_->driver), stream_(stream) {}

  // If queue() has failed half way, no event follows what it has queued.
  ~StreamLaunch() override {
    if (event_ == nullptr) return;
    context_->clean_up([&] {
      if (is_queued_) {
        driver_.cuEventSynchronize(event_);
      } else {
        driver_.cuStreamSynchronize(stream_);
      }
      driver_.cuEventDestroy(event_);
    });
  }

  void queue(const Schedule& schedule, Address workspace) {
    const Context::Entered entered(*context_);
    // By default a wait would spin, and take a core from the workers.
    CUevent event = nullptr;
    driver_.check(driver_.cuEventCreate(&event, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING),
                  "make an event");
    event_ = event;
    const std::span<std::uint8_t> staged = schedule.staged();
    driver_.check(driver_.cuMemcpyHtoDAsync(workspace, staged.data(), staged.size(), stream_),
                  "take a batch's bytes");
    for (const KernelCall& call : schedule.calls()) queue_kernel(call);
    damage_flags_ = schedule.damage_flags();
    driver_.check(
        driver_.cuMemcpyDtoHAsync(damage_flags_.data(), workspace, damage_flags_.size(), stream_),
        "send back a batch's status");
    driver_.check(driver_.cuEventRecord(event_, stream_), "record an event");
    is_queued_ = true;
  }

  [[nodiscard]] bool is_finished() const override {
    const Context::Entered entered(*context_);
    const CUresult result = driver_.cuEventQuery(event_);
    if (result == CUDA_ERROR_NOT_READY) return false;
    driver_.check(result, "make a batch");
    return true;
  }

  [[nodiscard]] std::vector<int> wait() override {
    const Context::Entered entered(*context_);
    driver_.check(driver_.cuEventSynchronize(event_), "make a batch");
    std::vector<int> damaged;
    for (int slot = 0; slot < std::ssize(damage_flags_); ++slot) {
      if (damage_flags_[slot] != 0) damaged.push_back(slot);
    }
    return damaged;
  }

 private:
  void queue_kernel(const KernelCall& call) {
    KernelArguments arguments = call.arguments;  // The driver copies it during the call.
    std::array<void*, 1> parameters = {&arguments};
    const CUresult result = driver_.cuLaunchKernel(
        context_->function(call.kernel), call.jobs, call.parts, 1, kBlockThreads, 1, 1,
        /*sharedMemBytes=*/0, stream_, parameters.data(), /*extra=*/nullptr);
    if (result == CUDA_SUCCESS) return;
    driver_.check(result, fmt::format("start {}", kKernelNames[static_cast<int>(call.kernel)]));
  }

  std::shared_ptr<const Context> context_;
  const Driver& driver_;
  CUstream stream_;
  CUevent event_ = nullptr;
  bool is_queued_ = false;
  std::span<std::uint8_t> damage_flags_;
};

}  // namespace

bool has_kernels() { return true; }

void check_driver() { [[maybe_unused]] const Driver driver; }

Device::Device(int index) {
  auto context = std::make_shared<Context>();
  context->load(index);
  context_ = std::move(context);
}

std::unique_ptr<Launch> Device::launch(const BatchWork& work, const Memory& memory,
                                       void* stream) const {
  auto launch = std::make_unique<StreamLaunch>(context_, static_cast<CUstream>(stream));
  launch->queue(Schedule(work, memory), memory.workspace.address);
  return launch;
}

}  // namespace headrace::gpu
