#pragma once

// What the host tells the kernels: plain data, with the same layout under nvcc. A job is one
// kernel's work on one image. One launch does many jobs of a kind, which need not be of one size.

#include <array>
#include <cstdint>

#include "base/pixels.h"
#include "formats/codecs/resize.h"
#include "headrace/random.h"
#include "transforms/kernels/emit.h"

namespace headrace::gpu {

// An address on the device.
using Address = std::uint64_t;

// An offset into a batch's staged bytes, which the host writes and sends to the device.
using Staged = std::uint64_t;

// An offset into a sample's scratch memory, which only the device has.
using Scratched = std::uint64_t;

// The first staged bytes are the samples' flags of damage, so nothing else has this offset.
inline constexpr Staged kNotStaged = 0;

// Red, green and blue from the lowest byte up. A grey image has its level in all three.
using Pixel = std::uint32_t;

// An image that the device will have made, in a sample's scratch memory.
struct Image {
  Scratched pixels = 0;
  int height = 0;
  int width = 0;
  int row_stride = 0;  // In pixels.
  int channels = 0;    // 1 or 3.
  int depth = 0;       // How many jobs, each reading the one before, lead up to it.

  [[nodiscard]] Image crop(const Rect& rect) const {
    const std::int64_t skipped = std::int64_t{rect.top} * row_stride + rect.left;
    return {pixels + skipped * sizeof(Pixel), rect.height, rect.width, row_stride, channels, depth};
  }
};

// The entropy-coded data from one entry of the seek index to the next. One thread decodes it.
struct Segment {
  std::uint32_t first_bit = 0;  // In DecodeJob::stream, which still has its stuffed zeros.
  std::uint32_t end_bit = 0;
  std::array<std::int16_t, 3> predictors = {};
};

// How one component's blocks become a plane of samples.
struct ComponentPlane {
  Scratched samples = 0;  // From the first decoded MCU on.
  int row_stride = 0;
  int block_size = 0;  // Samples to a block's side: 8, or fewer if the JPEG is shrunk.
  int block_rows = 0;  // In an MCU.
  int block_columns = 0;
  alignas(16) std::array<std::int16_t, 64> quantizers = {};  // In the order of the stream.
};

// Decodes a region of a JPEG. Three kernels do it in turn.
struct DecodeJob {
  // The image, whose size is that after shrinking.
  int height = 0;
  int width = 0;
  int components = 0;
  int mcu_blocks = 0;
  int mcu_columns = 0;
  int restart_interval = 0;
  std::array<Staged, 6> huffman_codes = {};  // DC and AC of each component, as the file has them.

  // The MCUs to decode. Each row starts at an entry, which may be left of what the region needs.
  Rect mcus;
  int unneeded_columns = 0;
  int spacing = 0;
  int segments_per_row = 0;
  Staged segments = 0;
  Staged stream = 0;

  Scratched unstuffed = 0;
  Scratched coefficients = 0;  // 64 for each block of `mcus`, all in the order of the stream.
  std::array<ComponentPlane, 3> planes;

  // Whether chroma has half of the resolution, and whether it is then blended or only repeated.
  bool halved_down = false;
  bool halved_across = false;
  bool blends_down = false;
  bool blends_across = false;

  int top = 0;  // Of the region.
  int left = 0;
  Image to;
};

// Takes in an image that the host has decoded.
struct UnpackJob {
  Staged planes = 0;  // Dense.
  Image to;
};

// Resizes along one direction. One kernel computes the weights, and another applies them.
struct ResizeJob {
  bool is_vertical = false;
  Filter filter = Filter::kBilinear;
  int from_size = 0;  // Of the whole source and the whole result.
  int to_size = 0;
  int first_output = 0;  // Where `to` starts in the whole result.
  int outputs = 0;
  int first_input = 0;  // Where `from` starts in the whole source.

  // Rows of `outputs` numbers: each output's first input, its number of taps, and then the weights.
  Scratched weights = 0;
  Image from;
  Image to;
};

// An image through a window, and then through a colour table.
struct Shown {
  Image image;
  Window window;
  Staged table = kNotStaged;
};

// Makes a new image of what is shown, with at most one change to each pixel.
struct EditJob {
  enum Change : std::uint8_t { kNone, kFill, kPermuteChannels, kToGrey };

  Shown from;
  Change change = kNone;
  Rect filled;
  std::array<std::uint8_t, 3> values = {};  // The fill's colour, or each channel's source.
  Image to;
};

// An edit::Patch, whose numbers are on the scale of the written values.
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

// Converts what is shown, and writes it into the batch.
struct WriteJob {
  Shown from;
  OutputFormat format;
  Staged patches = kNotStaged;
  int patch_count = 0;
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
  Address scratch = 0;  // The sample's.
  Address out = 0;      // The job's Destination. For a DecodeJob, the sample's flag of damage.
};

}  // namespace headrace::gpu
