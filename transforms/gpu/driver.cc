#include "transforms/gpu/driver.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <string>

#include "headrace/error.h"

namespace headrace::gpu {
namespace {

constexpr const char* kDriverLibrary = "libcuda.so.1";

// CUDA counts 12.8 as 12080. A driver runs the machine code of any toolkit of its major version.
constexpr int kToolkitMajor = CUDA_VERSION / 1000;
static_assert(kToolkitMajor >= 12, "nvcc 12 is the first with C++20");

// The first series of drivers for the toolkit.
std::string oldest_driver() {
  if (kToolkitMajor == 12) return "driver 525 (CUDA 12)";
  if (kToolkitMajor == 13) return "driver 580 (CUDA 13)";
  return fmt::format("a driver for CUDA {}", kToolkitMajor);
}

template <typename Function>
Function find_function(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) {
    throw Error(fmt::format(
        "the NVIDIA driver is too old or incomplete: {} lacks {}. Install {} or later; {}",
        kDriverLibrary, name, oldest_driver(), kUseTheCpu));
  }
  return reinterpret_cast<Function>(symbol);
}

#define HEADRACE_QUOTED(name) #name
#define HEADRACE_FIND(library, name) \
  find_function<decltype(&::name)>(library, HEADRACE_QUOTED(name))

// This works before cuInit(), and in every driver.
void check_version(void* library) {
  int version = 0;
  const CUresult result = HEADRACE_FIND(library, cuDriverGetVersion)(&version);
  if (result != CUDA_SUCCESS) {
    throw Error(fmt::format(
        "there is no NVIDIA driver: the {} that was found gives error {} for its version, as the "
        "CUDA toolkit's stub does. Take the stub off LD_LIBRARY_PATH, or install a driver; {}",
        kDriverLibrary, static_cast<int>(result), kUseTheCpu));
  }
  if (version / 1000 < kToolkitMajor) {
    throw Error(fmt::format(
        "the NVIDIA driver is too old to decode on the GPU: it supports CUDA {}.{}, and this build "
        "needs {} or later. Update the driver; {}",
        version / 1000, version % 1000 / 10, oldest_driver(), kUseTheCpu));
  }
}

}  // namespace

Driver::Driver() {
  void* library = dlopen(kDriverLibrary, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw Error(fmt::format(
        "there is no NVIDIA driver to decode on the GPU ({}). Install one, or give the container "
        "a GPU; {}",
        dlerror(), kUseTheCpu));
  }
  check_version(library);
  const CUresult started = HEADRACE_FIND(library, cuInit)(0);
  if (started == CUDA_ERROR_NO_DEVICE) {
    throw Error(
        fmt::format("the NVIDIA driver finds no GPU. Check CUDA_VISIBLE_DEVICES; {}", kUseTheCpu));
  }
  if (started == CUDA_ERROR_NOT_INITIALIZED) {
    throw Error(
        "the NVIDIA driver does not start, as in a fork of a process that has used CUDA. Start "
        "the process with \"spawn\"");
  }
#define HEADRACE_FIND_MEMBER(name) name = HEADRACE_FIND(library, name);
  HEADRACE_EACH_DRIVER_FUNCTION(HEADRACE_FIND_MEMBER)
#undef HEADRACE_FIND_MEMBER
  check(started, "start");
}

void Driver::check(CUresult result, std::string_view action) const {
  if (result == CUDA_SUCCESS) return;
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      cuGetErrorString(result, &meaning) != CUDA_SUCCESS) {
    throw Error(fmt::format("the GPU failed to {}: error {}", action, static_cast<int>(result)));
  }
  throw Error(fmt::format("the GPU failed to {}: {} ({})", action, meaning, name));
}

}  // namespace headrace::gpu
