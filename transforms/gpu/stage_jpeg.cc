// The host's part of decoding. It reads a JPEG's header and index, and copies the bytes under the
// region as they are. Whatever the kernels use as a position or a size is checked here.

#include <algorithm>
#include <cstring>
#include <optional>

#include "base/assert.h"
#include "headrace/error.h"
#include "transforms/gpu/work.h"

namespace headrace::gpu {
namespace {

[[noreturn]] void refuse_damaged() { throw FormatError(kDamagedJpeg); }

// The most that sound data can take: 31 bits for each coefficient, a stuffed zero after each byte,
// and a restart marker after each MCU.
std::size_t max_segment_bits(const DecodeJob& job) {
  return std::size_t{1} * job.spacing * (job.mcu_blocks * 64 * 31 * 2 + 64);
}

// The byte after an 0xff is a stuffed zero or a marker.
bool points_at_data(const jpeg::Header& header, std::size_t bit) {
  return bit < 8 || header.scan[bit / 8 - 1] != 0xff;
}

}  // namespace

bool can_decode(const EncodedImage& image) { return jpeg::SeekIndex::is_known(image.seek_index); }

Image SampleWork::decode(const EncodedImage& image, const Rect& region, int channels, int shrink) {
  HEADRACE_ASSERT(can_decode(image));
  const std::optional<jpeg::Header> header = jpeg::parse_header(image.bytes);
  if (!header) refuse_damaged();
  const jpeg::SeekIndex index(image.seek_index, *header);

  DecodeJob job{.layout = jpeg::lay_out_region(*header, index.spacing(), region, shrink),
                .top = region.top,
                .left = region.left,
                .components = header->channels,
                .mcu_blocks = header->mcu_blocks(),
                .mcu_columns = header->mcu_columns(),
                .restart_interval = header->restart_interval,
                .spacing = index.spacing()};
  for (int c = 0; c < job.components; ++c) {
    job.huffman_codes[2 * c] = staging_->copy(header->components[c].dc_codes);
    job.huffman_codes[2 * c + 1] = staging_->copy(header->components[c].ac_codes);
  }
  stage_segments(*header, index, job);
  plan_planes(*header, job);
  job.to = new_image(channels, {region.height, region.width}, 0);
  decodes_.push_back(job);

  if (channels >= job.components) return job.to;
  return to_grey(job.to, channels);
}

// The stream that is staged has the rows' bytes one after the other.
void SampleWork::stage_segments(const jpeg::Header& header, const jpeg::SeekIndex& index,
                                DecodeJob& job) {
  const jpeg::RegionLayout& layout = job.layout;
  const int first_entry = layout.first_column / job.spacing;
  job.segments_per_row = jpeg::divide_up(layout.end_column, job.spacing) - first_entry;
  const Staging::Part list = staging_->reserve(job.segment_count() * sizeof(Segment));
  job.segments = list.staged;

  std::uint8_t* next_segment = list.data;
  std::size_t stream_bytes = 0;
  std::size_t earliest_bit = 0;
  rows_.clear();
  for (int row = layout.first_row; row < layout.end_row; ++row) {
    jpeg::SeekEntry entry = index.entry(row, first_entry);
    if (entry.bit < earliest_bit) refuse_damaged();
    const std::size_t first_byte = entry.bit / 8;
    const auto in_stream = [&](std::size_t bit) {
      return static_cast<std::uint32_t>(bit - 8 * first_byte + 8 * stream_bytes);
    };
    for (int i = 1; i <= job.segments_per_row; ++i) {
      jpeg::SeekEntry next = index.entry(row, first_entry + i);
      if (next.bit <= entry.bit || next.bit > header.scan.size() * 8) refuse_damaged();
      if (!points_at_data(header, entry.bit)) refuse_damaged();
      earliest_bit = next.bit;
      // The image's last segment reaches to the end of the file, where a camera may put a video.
      if (i == job.segments_per_row)
        next.bit = std::min(next.bit, entry.bit + max_segment_bits(job));
      Segment segment{in_stream(entry.bit), in_stream(next.bit)};
      std::ranges::copy(entry.predictors, segment.predictors.begin());
      std::memcpy(next_segment, &segment, sizeof segment);
      next_segment += sizeof segment;
      entry = next;
    }
    rows_.push_back(header.scan.first((entry.bit + 7) / 8).subspan(first_byte));
    stream_bytes += rows_.back().size();
  }

  const Staging::Part stream = staging_->reserve(stream_bytes);
  std::uint8_t* to = stream.data;
  for (const ByteSpan row : rows_) to = std::copy_n(row.data(), row.size(), to);
  job.stream = stream.staged;
  const std::size_t spare_words = std::size_t{kSpareWordsPerSegment} * job.segment_count();
  job.unstuffed = reserve(stream_bytes + spare_words * sizeof(std::uint32_t));
}

void SampleWork::plan_planes(const jpeg::Header& header, DecodeJob& job) {
  const std::size_t mcus = std::size_t{1} * job.rows() * job.columns();
  job.coefficients = reserve(mcus * job.mcu_blocks * 64 * sizeof(std::int16_t));
  int first_block = 0;
  for (int c = 0; c < job.components; ++c) {
    const bool is_luma = c == 0;
    ComponentPlane& plane = job.planes[c];
    plane.block_size = is_luma ? job.layout.luma_size : job.layout.chroma_size;
    plane.block_rows = is_luma ? header.luma_rows : 1;
    plane.block_columns = is_luma ? header.luma_columns : 1;
    plane.first_block = first_block;
    const int blocks = plane.block_rows * plane.block_columns;
    first_block += blocks;
    plane.samples = reserve(mcus * blocks * plane.block_size * plane.block_size);
    for (int k = 0; k < 64; ++k) {
      plane.quantizers[k] = static_cast<std::int16_t>(header.components[c].quantizer(k));
    }
  }
}

}  // namespace headrace::gpu
