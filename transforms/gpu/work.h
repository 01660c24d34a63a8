#pragma once

// A batch's work for the GPU, as plain data. The workers record it, with no call to CUDA, and
// Device::launch() carries it out. Each step gives the pixels of its namesake on the CPU.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "formats/codecs/image.h"
#include "formats/codecs/jpeg/seek_index.h"
#include "formats/codecs/resize.h"
#include "transforms/gpu/jobs.h"
#include "transforms/kernels/kernels.h"
#include "transforms/plan/edits.h"

namespace headrace::gpu {

// The bytes that a batch sends to the device. Threads may reserve parts at once. What does not fit
// the pinned memory waits on the heap, so a wrong guess of the size costs only a copy.
class Staging {
 public:
  struct Part {
    Staged staged;
    std::uint8_t* data = nullptr;
  };

  void start(std::span<std::uint8_t> pinned);
  [[nodiscard]] Part reserve(std::size_t bytes);
  [[nodiscard]] Staged copy(ByteSpan bytes);
  [[nodiscard]] std::size_t size() const { return size_; }

  // Puts each part at its offset in `pinned`, which may be the memory that start() was given.
  void gather(std::span<std::uint8_t> pinned) const;

 private:
  struct Overflow {
    std::size_t offset = 0;
    Bytes bytes;
  };

  std::span<std::uint8_t> pinned_;
  std::atomic<std::size_t> size_ = 0;
  std::mutex mutex_;
  std::vector<Overflow> overflows_;
};

// The CPU decoder's words for it.
inline constexpr const char* kDamagedJpeg = "the JPEG or its seek index is damaged";

// Whether SampleWork::decode() takes the image: a JPEG with a seek index that this version knows.
[[nodiscard]] bool can_decode(const EncodedImage& image);

// Whether SampleWork::resize() has the filter.
[[nodiscard]] constexpr bool can_resize(Filter filter) {
  return filter == Filter::kNearest || filter == Filter::kBilinear || filter == Filter::kBicubic;
}

// As Resizer::prepare(): the part of the source that `resizing.wanted` depends on.
[[nodiscard]] Rect source_of(const Resizing& resizing);

// One sample's jobs. Each call copies what it needs of its arguments. An Image never changes, so
// several later steps of the same sample may read it, or a crop() of it.
class SampleWork {
 public:
  // As ImageDecoder::decode(). It stages only the compressed rows under the region. Throws
  // FormatError for damage to the header or the index; Launch::wait() reports that to the stream.
  Image decode(const EncodedImage& image, const Rect& region, int channels, int shrink = 1);

  // For pixels that the CPU has made.
  Image upload(const Pixels& pixels);

  // As Resizer::run(): `source` is the part that source_of() names.
  Image resize(const Image& source, const Resizing& resizing);

  // What the window shows, mapped by `table` unless that is null. The window's fill is mapped too.
  Image show(const Image& source, const Window& window, const Table* table);

  Image fill(const Image& source, const edit::Fill& fill);

  // With 3 channels, each is the grey level.
  Image to_grey(const Image& source, int channels);

  // As show() and then emit(), with the patches painted over the result in their order.
  void write(const Image& source, const Window& window, const Table* table,
             const OutputFormat& format, std::span<const Patch> patches, Destination to);

 private:
  friend class BatchWork;
  friend class Schedule;

  void start(Staging& staging);
  void stage_segments(const jpeg::Header& header, const jpeg::SeekIndex& index, DecodeJob& job);
  void plan_planes(const jpeg::Header& header, DecodeJob& job);
  Reserved reserve(std::size_t bytes);
  Image new_image(int channels, Size size, int depth);
  Image resize_along(bool is_vertical, const Image& source, const Resizing& resizing);
  Shown stage_shown(const Image& source, const Window& window, const Table* table);
  Image add_edit(EditJob job, int channels);
  [[nodiscard]] std::size_t job_bytes() const;

  Staging* staging_ = nullptr;
  std::size_t scratch_bytes_ = 0;
  bool has_noise_ = false;
  std::vector<DecodeJob> decodes_;
  std::vector<UnpackJob> unpacks_;
  std::vector<ResizeJob> resizes_;
  std::vector<EditJob> edits_;
  std::vector<WriteJob> writes_;
  std::vector<ByteSpan> rows_;  // Of the JPEG that is being staged.
};

// It keeps its memory from batch to batch, so reuse it.
class BatchWork {
 public:
  // Forgets the last batch. The samples stage their bytes in `pinned`, which may have any size, and
  // must last until the launch. Its address is a multiple of kAlignment.
  void start(int samples, std::span<std::uint8_t> pinned);

  // Forgets what the slot had recorded. Threads may record different slots at once.
  SampleWork& start_sample(int slot);

  // A slot's work so far, to add to.
  SampleWork& sample(int slot) { return samples_[slot]; }

  // Puts the image that is written to `output` into the top left corner of one of size `padded`.
  // The rest gets `value_bits`, which is one value of the written type.
  void pad(int output, Size padded, std::uint32_t value_bits);

  // As blend_pass() and paste_pass(). They run in the order of the calls, after all writes.
  void blend(const ImageStack& images, double own_share);
  void paste(const ImageStack& images, const Rect& rect);

  // The rest is for when all is recorded.

  // What the launch sends to the device, which is also the pinned memory that it needs.
  [[nodiscard]] std::size_t staged_bytes() const;

  // The device memory that the launch should get, apart from its outputs. Samples that do not fit
  // in `budget` together take turns. It exceeds the budget only if the staged bytes and the largest
  // sample do.
  [[nodiscard]] std::size_t workspace_bytes(std::size_t budget) const;

 private:
  friend class Schedule;

  [[nodiscard]] bool has_noise() const;

  // The workspace holds the staged bytes, and from here on the scratch memory.
  [[nodiscard]] std::size_t scratch_offset() const;

  Staging staging_;  // It starts with a byte for each sample, which the GPU sets for damage.
  std::vector<SampleWork> samples_;
  std::vector<std::optional<PaddedPlace>> places_;  // By output.
  std::vector<MixJob> mixes_;
};

}  // namespace headrace::gpu
