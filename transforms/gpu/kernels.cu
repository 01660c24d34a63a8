// The entry points for nvcc. The grid has a column of blocks for each job.

#include "transforms/gpu/huffman_kernel.h"
#include "transforms/gpu/kernel_list.h"
#include "transforms/gpu/output_kernels.h"
#include "transforms/gpu/pixel_kernels.h"
#include "transforms/gpu/resize_kernels.h"

namespace headrace::gpu {

HEADRACE_DEVICE Block this_block(const KernelArguments& arguments) {
  return {arguments, static_cast<int>(blockIdx.x), static_cast<int>(blockIdx.y),
          static_cast<int>(gridDim.y)};
}

#define HEADRACE_ENTRY_POINT(name)                            \
  extern "C" __global__ void __launch_bounds__(kBlockThreads) \
      headrace_##name(const KernelArguments arguments) {      \
    name(this_block(arguments));                              \
  }
HEADRACE_EACH_KERNEL(HEADRACE_ENTRY_POINT)

}  // namespace headrace::gpu
