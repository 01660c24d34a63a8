#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "transforms/gpu/device.h"
#include "transforms/gpu/kernel_list.h"

namespace headrace::gpu {

// One launch of a kernel, with a grid of `jobs` by `parts` blocks.
struct KernelCall {
  Kernel kernel{};
  KernelArguments arguments;
  int jobs = 0;
  int parts = 0;
};

// Turns a batch's work into a list of kernel launches, and completes the bytes to send. It makes no
// call to CUDA.
//
// The samples go in waves, each of as many as the scratch memory holds. Within a wave, one launch
// does all jobs of a kind and a depth. A stream runs its launches in order, so a job finds its
// source complete, and a wave may overwrite the scratch memory of the one before.
class Schedule {
 public:
  Schedule(const BatchWork& work, const Memory& memory);

  [[nodiscard]] const std::vector<KernelCall>& calls() const { return calls_; }

  // What to copy to the start of the workspace before the first launch.
  [[nodiscard]] std::span<std::uint8_t> staged() const { return staged_; }

  // The start of that, which has a byte for each sample. Copy it back after the last launch.
  [[nodiscard]] std::span<std::uint8_t> damage_flags() const {
    return staged_.first(work_.samples_.size());
  }

 private:
  struct WaveSample {
    const SampleWork* work = nullptr;
    DeviceSpan scratch;
    DeviceSpan damage_flag;
  };
  using Wave = std::vector<WaveSample>;

  // Jobs of one kind, which lie one after the other in the staged bytes.
  struct JobList {
    Staged staged;
    int count = 0;
    std::int64_t max_blocks = 0;  // That one of them could keep busy.
  };

  void add_decoding(const Wave& wave);
  bool add_steps(const Wave& wave, int depth);
  void add_writes(const Wave& wave);
  void add_wave(const Wave& wave);
  void add_mix(const MixJob& job);
  void add_call(Kernel kernel, const JobList& jobs);

  template <typename Job>
  void stage_job(const Placed<Job>& placed, std::int64_t blocks, JobList& list);
  Staged append(const void* data, std::size_t bytes);
  [[nodiscard]] DeviceSpan span_from(const Destination& destination, std::uint64_t bytes) const;

  const BatchWork& work_;
  const Memory& memory_;
  std::span<std::uint8_t> staged_;
  std::size_t appended_end_ = 0;
  KernelArguments arguments_;
  std::vector<KernelCall> calls_;
};

}  // namespace headrace::gpu
