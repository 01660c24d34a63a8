#include "trainer/config/process_settings.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>

#include <algorithm>
#include <cstdlib>
#include <string>

#include "base/resources.h"
#include "headrace/error.h"

namespace headrace::trainer {
namespace {

void set_threads(std::int64_t threads) {
  if (threads > 0) {
    at::set_num_threads(static_cast<int>(threads));
  } else if (std::getenv("OMP_NUM_THREADS") == nullptr) {
    at::set_num_threads(std::min(at::get_num_threads(), available_cores()));
  }
}

void set_attention_backend(const Config& config, at::Device device) {
  const std::string& name = config.attention_backend;
  if (device.is_cpu() && (name == "efficient" || name == "cudnn")) {
    throw ArgumentError("model.backend is " + name + ", which needs a GPU; use flash, math or all");
  }
  if (device.is_cpu() && name == "flash" && config.model.vit.attention_dropout > 0) {
    throw ArgumentError(
        "model.backend is flash, which has no attention dropout on a CPU; use math or all");
  }
  at::Context& context = at::globalContext();
  context.setSDPUseFlash(name == "all" || name == "flash");
  context.setSDPUseMemEfficient(name == "all" || name == "efficient");
  context.setSDPUseMath(name == "all" || name == "math");
  context.setSDPUseCuDNN(name == "all" || name == "cudnn");
}

// These switches affect only CUDA's kernels, so one config serves with and without a GPU.
void set_cuda_options(const Config& config) {
  at::Context& context = at::globalContext();
  context.setBenchmarkCuDNN(config.cudnn_benchmark);
  if (!config.tf32) return;  // LibTorch's own default follows a variable of the environment.
  context.setAllowTF32CuDNN(config.tf32 != Tf32::kNone);
  context.setAllowTF32CuBLAS(config.tf32 == Tf32::kAll);
}

}  // namespace

c10::Device choose_device(const Config& config) {
  if (config.device == "cpu") return at::kCPU;
  if (at::hasCUDA()) return {at::kCUDA, 0};
  if (config.device == "cuda") {
    throw ArgumentError(
        "run.device is cuda, but LibTorch finds no GPU; './run --cuda' sets up a CUDA build");
  }
  return at::kCPU;
}

void apply_process_settings(const Config& config, c10::Device device) {
  set_threads(config.threads);
  set_attention_backend(config, device);
  set_cuda_options(config);
}

}  // namespace headrace::trainer
