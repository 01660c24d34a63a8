#pragma once

// What lets one source of the kernels compile both for nvcc and for the host.
//
// A kernel is a function of a Block, and is a list of phases. Block::each_thread() runs one phase
// on all of the block's threads, and ends with a barrier. On the host a phase is a loop over the
// threads, in an order that the stand-in driver chooses: threads that depend on each other within a
// phase then give different results. All memory is reached through a Span, whose bounds and
// alignment the host checks at each use.

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/assert.h"
#include "transforms/gpu/jobs.h"

#ifdef __CUDACC__
#define HEADRACE_DEVICE __device__ __forceinline__
#define HEADRACE_UNROLL _Pragma("unroll")
#define HEADRACE_ASSERT_ON_HOST(condition) void()
#else
#define HEADRACE_DEVICE inline
#define HEADRACE_UNROLL
#define HEADRACE_ASSERT_ON_HOST(condition) HEADRACE_ASSERT(condition)
#endif

namespace headrace::gpu {

template <typename T>
class Span {
 public:
  HEADRACE_DEVICE Span(T* data, std::int64_t size) : data_(data), size_(size) {
    HEADRACE_ASSERT_ON_HOST(reinterpret_cast<std::uintptr_t>(data) % alignof(T) == 0);
  }

  HEADRACE_DEVICE T& operator[](std::int64_t index) const {
    HEADRACE_ASSERT_ON_HOST(index >= 0 && index < size_);
    return data_[index];
  }

  [[nodiscard]] HEADRACE_DEVICE bool empty() const { return size_ == 0; }

  [[nodiscard]] HEADRACE_DEVICE Span subspan(std::int64_t first, std::int64_t size) const {
    HEADRACE_ASSERT_ON_HOST(first >= 0 && size >= 0 && first + size <= size_);
    return {data_ + first, size};
  }

 private:
  T* data_;
  std::int64_t size_;
};

// Values that one instruction loads or stores.
template <typename T, int kCount>
struct alignas(sizeof(T) * kCount) Vector {
  T values[kCount];
};

#ifndef __CUDACC__
// What the stand-in driver gives a block.
struct Emulation {
  std::array<int, kBlockThreads> thread_order = {};
  std::vector<std::uint64_t> shared_memory;
  bool (*is_device_memory)(const DeviceSpan& span) = nullptr;
};
#endif

// Several blocks share a job. They cannot wait for each other.
struct Block {
  KernelArguments arguments;
  int job_index = 0;
  int part = 0;  // Which of the job's blocks this is.
  int parts = 0;

#ifdef __CUDACC__
  template <typename Phase>
  HEADRACE_DEVICE void each_thread(const Phase& phase) const {
    phase(static_cast<int>(threadIdx.x));
    __syncthreads();
  }

  // The block's shared memory. It starts as garbage.
  template <typename T>
  HEADRACE_DEVICE T& shared() const {
    __shared__ T memory;
    return memory;
  }
#else
  Emulation* emulation = nullptr;

  template <typename Phase>
  void each_thread(const Phase& phase) const {
    for (const int thread : emulation->thread_order) phase(thread);
  }

  template <typename T>
  [[nodiscard]] T& shared() const {
    constexpr std::uint64_t kGarbage = 0xa5a5a5a5a5a5a5a5;
    emulation->shared_memory.assign(aligned(sizeof(T)) / sizeof kGarbage, kGarbage);
    return *reinterpret_cast<T*>(emulation->shared_memory.data());
  }
#endif

  // A phase that calls `work(item)` for this block's share of `count` items.
  template <typename Work>
  HEADRACE_DEVICE void each_item(int count, const Work& work) const {
    each_thread([&](int thread) {
      for (int item = part * kBlockThreads + thread; item < count; item += parts * kBlockThreads) {
        work(item);
      }
    });
  }

  // A phase that calls `work(y, x)` for this block's share of an image. A warp takes a row at a
  // time, so its threads read and write side by side, and none has to divide.
  template <typename Work>
  HEADRACE_DEVICE void each_pixel(int height, int width, const Work& work) const {
    each_thread([&](int thread) {
      const int first_row = part * kBlockWarps + thread / kWarpThreads;
      for (int y = first_row; y < height; y += parts * kBlockWarps) {
        for (int x = thread % kWarpThreads; x < width; x += kWarpThreads) work(y, x);
      }
    });
  }

  template <typename T>
  [[nodiscard]] HEADRACE_DEVICE Span<T> view(const DeviceSpan& span) const {
    HEADRACE_ASSERT_ON_HOST(emulation->is_device_memory(span));
    // Declaring it global memory would spare the GPU a test. But nvcc 13.0 never finishes with
    // __cvta_global_to_generic() here, and fails with __builtin_assume(__isGlobal()).
    void* data = reinterpret_cast<void*>(span.address);  // NOLINT(performance-no-int-to-ptr)
    return {static_cast<T*>(data), static_cast<std::int64_t>(span.bytes / sizeof(T))};
  }

  template <typename T>
  [[nodiscard]] HEADRACE_DEVICE Span<const T> view(const Staged& piece) const {
    HEADRACE_ASSERT_ON_HOST(piece.offset + piece.bytes <= arguments.staged.bytes);
    return view<const T>(DeviceSpan{arguments.staged.address + piece.offset, piece.bytes});
  }

  template <typename T>
  [[nodiscard]] HEADRACE_DEVICE Span<T> view(const DeviceSpan& scratch,
                                             const Reserved& piece) const {
    HEADRACE_ASSERT_ON_HOST(piece.offset + piece.bytes <= scratch.bytes);
    return view<T>(DeviceSpan{scratch.address + piece.offset, piece.bytes});
  }

  template <typename Job>
  [[nodiscard]] HEADRACE_DEVICE const Placed<Job>& job() const {
    return view<Placed<Job>>(arguments.jobs)[job_index];
  }
};

// An Image's pixels.
class PixelRows {
 public:
  HEADRACE_DEVICE PixelRows(const Block& block, const DeviceSpan& scratch, const Image& image)
      : pixels_(block.view<Pixel>(scratch, image.pixels)), image_(image) {}

  HEADRACE_DEVICE Pixel& operator()(int y, int x) const {
    HEADRACE_ASSERT_ON_HOST(y >= 0 && y < image_.height && x >= 0 && x < image_.width);
    return pixels_[image_.first_pixel + std::int64_t{y} * image_.row_stride + x];
  }

 private:
  Span<Pixel> pixels_;
  Image image_;
};

HEADRACE_DEVICE int clamp_to(int value, int min, int max) {
  const int at_least_min = value < min ? min : value;
  return at_least_min > max ? max : at_least_min;
}

// Clips each level to 8 bits.
HEADRACE_DEVICE Pixel to_pixel(int red, int green, int blue) {
  return clamp_to(red, 0, 255) | clamp_to(green, 0, 255) << 8 | clamp_to(blue, 0, 255) << 16;
}

HEADRACE_DEVICE int level_of(Pixel pixel, int channel) {
  return static_cast<int>(pixel >> (8 * channel) & 255);
}

}  // namespace headrace::gpu
