#pragma once

// What the host tells the kernels: plain data, with the same layout under nvcc. A job is one
// kernel's work on one image. One launch does many jobs of a kind, which need not be of one size.

#include <array>
#include <cstdint>

#include "base/pixels.h"
#include "formats/codecs/jpeg/region_layout.h"
#include "headrace/random.h"
#include "transforms/gpu/resize_axis.h"
#include "transforms/kernels/emit.h"

namespace headrace::gpu {

// An address on the device.
using Address = std::uint64_t;

struct DeviceSpan {
  Address address = 0;
  std::uint64_t bytes = 0;
};

// A part of a batch's staged bytes, which the host writes and sends to the device.
struct Staged {
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

// A part of a sample's scratch memory, which only the device has.
struct Reserved {
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

// Each part of either kind starts and ends at a multiple of this, which is the widest load.
inline constexpr std::uint64_t kAlignment = 16;

constexpr std::uint64_t aligned(std::uint64_t bytes) {
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

// Red, green and blue from the lowest byte up. A grey image has its level in all three.
using Pixel = std::uint32_t;
inline constexpr Pixel kGreyPixel = 0x010101;  // Of level 1.

// An image that the device will have made, in a sample's scratch memory.
struct Image {
  Reserved pixels;
  std::int64_t first_pixel = 0;
  int height = 0;
  int width = 0;
  int row_stride = 0;  // In pixels.
  int channels = 0;    // 1 or 3.
  int depth = 0;       // How many jobs, each reading the one before, lead up to it.

  // The image must contain `rect`.
  [[nodiscard]] Image crop(const Rect& rect) const;
};

// The entropy-coded data from one entry of the seek index to the next. One thread decodes it.
struct Segment {
  std::uint32_t first_bit = 0;  // In DecodeJob::stream, which still has its stuffed zeros.
  std::uint32_t end_bit = 0;
  std::array<std::int16_t, 3> predictors = {};
};

// In DecodeJob::unstuffed, a segment gets a word for each four of its bytes, and this many more.
inline constexpr int kSpareWordsPerSegment = 2;

// How one component's blocks become a plane of samples, which starts with the first decoded MCU.
struct ComponentPlane {
  Reserved samples;
  int block_size = 0;  // Samples to a block's side.
  int block_rows = 0;  // In an MCU.
  int block_columns = 0;
  int first_block = 0;  // Of this component, among an MCU's blocks.
  alignas(16) std::array<std::int16_t, 64> quantizers = {};  // In the order of the stream.
};

// Decodes a region of a JPEG. Three kernels do it in turn.
struct DecodeJob {
  jpeg::RegionLayout layout;
  int top = 0;  // Of the region.
  int left = 0;

  int components = 0;
  int mcu_blocks = 0;
  int mcu_columns = 0;  // Of the whole image.
  int restart_interval = 0;
  std::array<Staged, 6> huffman_codes;  // DC and AC of each component, as the file has them.

  int spacing = 0;  // MCUs to a segment. The last of a row may have fewer.
  int segments_per_row = 0;
  Staged segments;
  Staged stream;

  Reserved unstuffed;
  Reserved coefficients;  // 64 for each decoded block, all in the order of the stream.
  std::array<ComponentPlane, 3> planes;
  Image to;

  // Of the decoded MCUs.
  [[nodiscard]] constexpr int rows() const { return layout.end_row - layout.first_row; }
  [[nodiscard]] constexpr int columns() const { return layout.end_column - layout.first_column; }
  [[nodiscard]] constexpr int segment_count() const { return rows() * segments_per_row; }
};

// Takes in an image that the host has decoded.
struct UnpackJob {
  Staged planes;         // Their rows are dense.
  int plane_stride = 0;  // 0 for a grey image.
  Image to;
};

// Resizes along one direction. One kernel computes the weights, and another applies them.
struct ResizeJob {
  bool is_vertical = false;
  ResizeAxis axis;
  int first_output = 0;  // Where `to` starts in the whole result.
  int outputs = 0;
  int first_input = 0;  // Where `from` starts in the whole source.

  // Rows of `outputs` numbers: each output's first input, its number of taps, and then the weights.
  Reserved weights;
  Image from;
  Image to;
};

// An image through a window, and then through a colour table.
struct Shown {
  Image image;
  Window window;
  Staged table;  // Empty if there is none.
};

// Makes a new image of what is shown, with at most one change to each pixel.
struct EditJob {
  enum Change : std::uint8_t { kNone, kFill, kToGrey };

  Shown from;
  Change change = kNone;
  Rect filled;
  std::array<std::uint8_t, 3> colour = {};
  Image to;
};

// An edit::Patch, whose numbers are on the scale of the written values. For uint8, it has no noise.
struct Patch {
  Rect rect;
  std::array<float, 3> mean = {};
  std::array<float, 3> deviation = {};
  bool has_noise = false;
  Random noise{0};
};

// A place in one of the arrays that a batch fills on the device.
struct Destination {
  int output = 0;  // Which of Memory::outputs.
  std::uint64_t offset = 0;
};

// An image's place in a padded batch. The image goes into the top left corner.
struct PaddedPlace {
  int height = 0;
  int width = 0;
  std::uint32_t padding = 0;  // The bits of one value of the written type.
};

// Converts what is shown, and writes it into the batch.
struct WriteJob {
  Shown from;
  OutputFormat format;
  Staged patches;
  int patch_count = 0;
  PaddedPlace place;  // The size of the window, unless the batch is padded.
  Destination to;
};

// A batch's written images, one after the other.
struct ImageStack {
  Destination first;
  DType dtype = DType::kFloat32;
  bool channels_last = false;
  int count = 0;
  int channels = 0;
  int height = 0;
  int width = 0;
};

// MixUp or CutMix: within `rect`, each image takes from the one before it.
struct MixJob {
  ImageStack images;
  Rect rect;
  bool blends = false;  // If not, it pastes.
  float own_share = 0;
  float other_share = 0;
};

// A job, and the memory that the launcher has found for it.
template <typename Job>
struct alignas(16) Placed {
  Job job;
  DeviceSpan scratch;  // The sample's.

  // What the job writes at its Destination. For a DecodeJob, it is the sample's flag of damage.
  DeviceSpan out;
};

// The one argument of each kernel.
struct KernelArguments {
  DeviceSpan staged;
  Staged jobs;       // Of type Placed<Job>.
  Staged quantiles;  // Those of the noise. Empty if no patch has any.
};

inline constexpr int kWarpThreads = 32;
inline constexpr int kBlockWarps = 4;
inline constexpr int kBlockThreads = kBlockWarps * kWarpThreads;

}  // namespace headrace::gpu
