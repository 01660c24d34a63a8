#include "transforms/gpu/schedule.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "base/assert.h"
#include "transforms/kernels/noise.h"

namespace headrace::gpu {
namespace {

// All jobs of a launch get as many blocks as the largest, and those with nothing to do end at once.
// So that one huge image cannot start a flood of them, a launch has about this many at most, which
// fills the largest GPU several times. Each block then loops over more of its job.
constexpr int kMaxLaunchBlocks = 1 << 14;

// For Block::each_item().
std::int64_t blocks_for_items(std::int64_t items) {
  return (items + kBlockThreads - 1) / kBlockThreads;
}

// For Block::each_pixel().
std::int64_t blocks_for_rows(int rows) { return (rows + kBlockWarps - 1) / kBlockWarps; }

}  // namespace

Schedule::Schedule(const BatchWork& work, const Memory& memory) : work_(work), memory_(memory) {
  const DeviceSpan& workspace = memory.workspace;
  const std::size_t staged_bytes = work.staged_bytes();
  HEADRACE_ASSERT(memory.pinned.size() >= staged_bytes);
  HEADRACE_ASSERT(workspace.bytes >= work.workspace_bytes(0));
  HEADRACE_ASSERT(workspace.address % kAlignment == 0);
  staged_ = memory.pinned.first(staged_bytes);
  work.staging_.gather(staged_);
  appended_end_ = work.staging_.size();
  arguments_.staged = {workspace.address, staged_bytes};
  if (work.has_noise()) arguments_.quantiles = append(normal_quantiles().data(), sizeof(Quantiles));

  const std::size_t scratch_offset = work.scratch_offset();
  std::size_t next_offset = scratch_offset;
  Wave wave;
  for (std::size_t slot = 0; slot < work.samples_.size(); ++slot) {
    const SampleWork& sample = work.samples_[slot];
    if (next_offset + sample.scratch_bytes_ > workspace.bytes) {
      add_wave(wave);
      wave.clear();
      next_offset = scratch_offset;
    }
    wave.push_back({.work = &sample,
                    .scratch = {workspace.address + next_offset, sample.scratch_bytes_},
                    .damage_flag = {workspace.address + slot, 1}});
    next_offset += sample.scratch_bytes_;
  }
  add_wave(wave);
  for (const MixJob& job : work.mixes_) add_mix(job);
  HEADRACE_ASSERT(appended_end_ == staged_bytes);
}

void Schedule::add_wave(const Wave& wave) {
  add_decoding(wave);
  int depth = 1;
  while (add_steps(wave, depth)) ++depth;
  add_writes(wave);
}

// The jobs of depth 0.
void Schedule::add_decoding(const Wave& wave) {
  JobList decodes;
  std::int64_t max_segments = 0;
  std::int64_t max_luma_blocks = 0;
  for (const WaveSample& sample : wave) {
    for (const DecodeJob& job : sample.work->decodes_) {
      stage_job<DecodeJob>({job, sample.scratch, sample.damage_flag},
                           blocks_for_rows(job.to.height), decodes);
      const int luma_blocks = job.planes[0].block_rows * job.planes[0].block_columns;
      max_segments = std::max<std::int64_t>(max_segments, job.segment_count());
      max_luma_blocks =
          std::max<std::int64_t>(max_luma_blocks, job.rows() * job.columns() * luma_blocks);
    }
  }
  add_call(Kernel::decode_huffman, {decodes.staged, decodes.count, blocks_for_items(max_segments)});
  add_call(Kernel::inverse_dct, {decodes.staged, decodes.count, blocks_for_items(max_luma_blocks)});
  add_call(Kernel::convert_colour, decodes);

  JobList unpacks;
  for (const WaveSample& sample : wave) {
    for (const UnpackJob& job : sample.work->unpacks_) {
      stage_job<UnpackJob>({job, sample.scratch}, blocks_for_rows(job.to.height), unpacks);
    }
  }
  add_call(Kernel::unpack_planes, unpacks);
}

// Returns whether any job has this depth. If none has, none is deeper.
bool Schedule::add_steps(const Wave& wave, int depth) {
  JobList resizes;
  int max_outputs = 0;
  for (const WaveSample& sample : wave) {
    for (const ResizeJob& job : sample.work->resizes_) {
      if (job.to.depth != depth) continue;
      stage_job<ResizeJob>({job, sample.scratch}, blocks_for_rows(job.to.height), resizes);
      max_outputs = std::max(max_outputs, job.outputs);
    }
  }
  add_call(Kernel::compute_weights, {resizes.staged, resizes.count, blocks_for_items(max_outputs)});
  add_call(Kernel::resize_lines, resizes);

  JobList edits;
  for (const WaveSample& sample : wave) {
    for (const EditJob& job : sample.work->edits_) {
      if (job.to.depth != depth) continue;
      stage_job<EditJob>({job, sample.scratch}, blocks_for_rows(job.to.height), edits);
    }
  }
  add_call(Kernel::edit_pixels, edits);
  return resizes.count + edits.count > 0;
}

void Schedule::add_writes(const Wave& wave) {
  JobList writes;
  for (const WaveSample& sample : wave) {
    for (WriteJob job : sample.work->writes_) {
      if (job.to.output < std::ssize(work_.places_) && work_.places_[job.to.output]) {
        const PaddedPlace& padded = *work_.places_[job.to.output];
        HEADRACE_ASSERT(padded.height >= job.place.height && padded.width >= job.place.width);
        job.place = padded;
      }
      const std::size_t bytes =
          size_of(job.format.dtype) * job.from.image.channels * job.place.height * job.place.width;
      stage_job<WriteJob>({job, sample.scratch, span_from(job.to, bytes)},
                          blocks_for_rows(job.place.height), writes);
    }
  }
  add_call(Kernel::write_values, writes);
}

void Schedule::add_mix(const MixJob& job) {
  const ImageStack& images = job.images;
  const std::size_t bytes =
      size_of(images.dtype) * images.count * images.channels * images.height * images.width;
  JobList list;
  stage_job<MixJob>({job, {}, span_from(images.first, bytes)},
                    blocks_for_items(images.channels * job.rect.height * job.rect.width), list);
  add_call(Kernel::mix_images, list);
}

void Schedule::add_call(Kernel kernel, const JobList& jobs) {
  if (jobs.count == 0) return;
  const auto parts = std::min<std::int64_t>(jobs.max_blocks, kMaxLaunchBlocks / jobs.count);
  KernelCall call{kernel, arguments_, jobs.count, std::max(static_cast<int>(parts), 1)};
  call.arguments.jobs = jobs.staged;
  calls_.push_back(call);
}

template <typename Job>
void Schedule::stage_job(const Placed<Job>& placed, std::int64_t blocks, JobList& list) {
  static_assert(std::is_trivially_copyable_v<Placed<Job>> && sizeof placed % kAlignment == 0);
  const Staged staged = append(&placed, sizeof placed);
  if (list.count == 0) list.staged.offset = staged.offset;
  list.staged.bytes += staged.bytes;
  ++list.count;
  list.max_blocks = std::max(list.max_blocks, blocks);
}

Staged Schedule::append(const void* data, std::size_t bytes) {
  const Staged staged{appended_end_, bytes};
  appended_end_ += bytes;
  HEADRACE_ASSERT(appended_end_ <= staged_.size());
  std::memcpy(staged_.data() + staged.offset, data, bytes);
  return staged;
}

DeviceSpan Schedule::span_from(const Destination& destination, std::uint64_t bytes) const {
  HEADRACE_ASSERT(destination.output >= 0 && destination.output < std::ssize(memory_.outputs));
  const DeviceSpan& output = memory_.outputs[destination.output];
  HEADRACE_ASSERT(destination.offset + bytes <= output.bytes);
  return {output.address + destination.offset, bytes};
}

}  // namespace headrace::gpu
