#pragma once

// NVIDIA's driver, opened at run time. The types come from the toolkit's own cuda.h, and so do the
// symbols: its macros turn a name such as cuEventDestroy into the current cuEventDestroy_v2.

#include <cuda.h>

#include <string_view>

#define HEADRACE_EACH_DRIVER_FUNCTION(EACH) \
  EACH(cuGetErrorName)                      \
  EACH(cuGetErrorString)                    \
  EACH(cuDeviceGet)                         \
  EACH(cuDeviceGetAttribute)                \
  EACH(cuDeviceGetName)                     \
  EACH(cuDevicePrimaryCtxRetain)            \
  EACH(cuDevicePrimaryCtxRelease)           \
  EACH(cuCtxPushCurrent)                    \
  EACH(cuCtxPopCurrent)                     \
  EACH(cuModuleLoadData)                    \
  EACH(cuModuleUnload)                      \
  EACH(cuModuleGetFunction)                 \
  EACH(cuLaunchKernel)                      \
  EACH(cuMemcpyHtoDAsync)                   \
  EACH(cuMemcpyDtoHAsync)                   \
  EACH(cuStreamSynchronize)                 \
  EACH(cuEventCreate)                       \
  EACH(cuEventRecord)                       \
  EACH(cuEventQuery)                        \
  EACH(cuEventSynchronize)                  \
  EACH(cuEventDestroy)

namespace headrace::gpu {

// Ends each error that says why the GPU cannot decode.
inline constexpr std::string_view kUseTheCpu = "decode=\"cpu\" gives the same batches";

struct Driver {
  // Opens and initializes libcuda.so.1, which then stays loaded. Throws Error if there is none, if
  // it is too old for the kernels, or if it finds no GPU.
  Driver();

  // Throws Error unless `result` is success. `action` follows "the GPU failed to".
  void check(CUresult result, std::string_view action) const;

  // NOLINTNEXTLINE(bugprone-macro-parentheses)
#define HEADRACE_DRIVER_MEMBER(name) decltype(&::name) name = nullptr;
  HEADRACE_EACH_DRIVER_FUNCTION(HEADRACE_DRIVER_MEMBER)
#undef HEADRACE_DRIVER_MEMBER
};

}  // namespace headrace::gpu
