#include "emulator.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "transforms/gpu/huffman_kernel.h"
#include "transforms/gpu/output_kernels.h"
#include "transforms/gpu/pixel_kernels.h"
#include "transforms/gpu/resize_kernels.h"

namespace headrace::gpu {
namespace {

#define HEADRACE_KERNEL_ADDRESS(name) name,
constexpr void (*kKernels[])(const Block&) = {HEADRACE_EACH_KERNEL(HEADRACE_KERNEL_ADDRESS)};

void fill_in_order(std::span<int> indices, int order) {
  std::iota(indices.begin(), indices.end(), 0);
  if (order == 1) {
    std::ranges::reverse(indices);
  } else if (order != 0) {
    std::ranges::shuffle(indices, std::minstd_rand(order));
  }
}

}  // namespace

void emulate(const KernelCall& call, int order, bool (*is_device_memory)(const DeviceSpan&)) {
  Emulation emulation{.is_device_memory = is_device_memory};
  fill_in_order(emulation.thread_order, order);
  std::vector<int> blocks(call.jobs * call.parts);
  fill_in_order(blocks, order);
  for (const int index : blocks) {
    const Block block{call.arguments, index / call.parts, index % call.parts, call.parts,
                      &emulation};
    kKernels[static_cast<int>(call.kernel)](block);
  }
}

void spoil_first_values(const KernelCall& call) {
  Emulation emulation{.is_device_memory = [](const DeviceSpan&) { return true; }};
  for (int job = 0; job < call.jobs; ++job) {
    const Block block{call.arguments, job, 0, 1, &emulation};
    block.view<std::uint8_t>(block.job<WriteJob>().out)[0] ^= 1;
  }
}

}  // namespace headrace::gpu
