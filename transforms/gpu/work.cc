#include "transforms/gpu/work.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/assert.h"
#include "transforms/kernels/noise.h"

namespace headrace::gpu {
namespace {

template <typename T>
ByteSpan bytes_of_values(std::span<const T> values) {
  return {reinterpret_cast<const std::uint8_t*>(values.data()), values.size_bytes()};
}

// Only a grey image's first level counts, but its pixels must have that one in all three.
Colour colour_for(const Image& image, const Colour& colour) {
  return image.channels == 1 ? Colour{colour[0], colour[0], colour[0]} : colour;
}

Window whole_window(const Image& image) { return {{image.height}, {image.width}}; }

struct Range {
  int first = 0;
  int size = 0;
};

Range inputs_of(const ResizeAxis& axis, Range outputs) {
  if (axis.from == axis.to) return outputs;
  const int last_output = outputs.first + outputs.size - 1;
  if (axis.filter != Filter::kNearest) {
    const int first = axis.first_input(outputs.first);
    return {first, axis.end_input(last_output) - first};
  }
  Range inputs;
  axis.each_nearest(outputs.first, last_output + 1, [&](int output, int input) {
    if (output == outputs.first) inputs.first = input;
    inputs.size = input + 1 - inputs.first;
  });
  return inputs;
}

MixJob mix_job(const ImageStack& images, const Rect& rect) {
  HEADRACE_ASSERT(rect.top >= 0 && rect.top + rect.height <= images.height);
  HEADRACE_ASSERT(rect.left >= 0 && rect.left + rect.width <= images.width);
  HEADRACE_ASSERT(images.count > 0 && std::int64_t{images.height} * images.width <= kMaxPixels);
  return {.images = images, .rect = rect};
}

}  // namespace

Image Image::crop(const Rect& rect) const {
  HEADRACE_ASSERT(rect.top >= 0 && rect.height > 0 && rect.top + rect.height <= height);
  HEADRACE_ASSERT(rect.left >= 0 && rect.width > 0 && rect.left + rect.width <= width);
  Image part = *this;
  part.first_pixel += std::int64_t{rect.top} * row_stride + rect.left;
  part.height = rect.height;
  part.width = rect.width;
  return part;
}

// Staging.

void Staging::start(std::span<std::uint8_t> pinned) {
  HEADRACE_ASSERT(reinterpret_cast<std::uintptr_t>(pinned.data()) % kAlignment == 0);
  pinned_ = pinned;
  size_ = 0;
  overflows_.clear();
}

Staging::Part Staging::reserve(std::size_t bytes) {
  const Staged staged{size_.fetch_add(aligned(bytes)), aligned(bytes)};
  if (staged.offset + staged.bytes <= pinned_.size()) {
    return {staged, pinned_.data() + staged.offset};
  }
  Overflow overflow{staged.offset, Bytes(staged.bytes)};
  const std::lock_guard lock(mutex_);
  return {staged, overflows_.emplace_back(std::move(overflow)).bytes.data()};
}

Staged Staging::copy(ByteSpan bytes) {
  if (bytes.empty()) return {};
  const Part part = reserve(bytes.size());
  std::memcpy(part.data, bytes.data(), bytes.size());
  return part.staged;
}

void Staging::gather(std::span<std::uint8_t> pinned) const {
  HEADRACE_ASSERT(pinned.size() >= size());
  if (pinned.data() != pinned_.data()) {
    std::copy_n(pinned_.data(), std::min(pinned_.size(), size()), pinned.data());
  }
  for (const Overflow& overflow : overflows_) {
    std::ranges::copy(overflow.bytes, pinned.data() + overflow.offset);
  }
}

// A sample's work. stage_jpeg.cc has decode().

void SampleWork::start(Staging& staging) {
  staging_ = &staging;
  scratch_bytes_ = 0;
  has_noise_ = false;
  decodes_.clear();
  unpacks_.clear();
  resizes_.clear();
  edits_.clear();
  writes_.clear();
}

Reserved SampleWork::reserve(std::size_t bytes) {
  // A warp's 128 bytes then lie in one cache line, and not in two.
  constexpr std::size_t kLineBytes = 128;
  const Reserved reserved{scratch_bytes_, aligned(bytes)};
  scratch_bytes_ += (bytes + kLineBytes - 1) / kLineBytes * kLineBytes;
  return reserved;
}

Image SampleWork::new_image(int channels, Size size, int depth) {
  HEADRACE_ASSERT(channels == 1 || channels == 3);
  return {.pixels = reserve(sizeof(Pixel) * size.height * size.width),
          .height = size.height,
          .width = size.width,
          .row_stride = size.width,
          .channels = channels,
          .depth = depth};
}

Image SampleWork::upload(const Pixels& pixels) {
  const int planes = pixels.plane_stride == 0 ? 1 : pixels.channels;
  const int area = pixels.height * pixels.width;
  const Staging::Part part = staging_->reserve(std::size_t{1} * planes * area);
  std::uint8_t* to = part.data;
  for (int c = 0; c < planes; ++c) {
    for (int y = 0; y < pixels.height; ++y) to = std::copy_n(pixels.row(c, y), pixels.width, to);
  }
  unpacks_.push_back({.planes = part.staged,
                      .plane_stride = planes == 1 ? 0 : area,
                      .to = new_image(pixels.channels, {pixels.height, pixels.width}, 0)});
  return unpacks_.back().to;
}

Rect source_of(const Resizing& resizing) {
  HEADRACE_ASSERT(can_resize(resizing.filter));
  const Rect& wanted = resizing.wanted;
  const Range rows = inputs_of({resizing.from_height, resizing.to_height, resizing.filter},
                               {wanted.top, wanted.height});
  const Range columns = inputs_of({resizing.from_width, resizing.to_width, resizing.filter},
                                  {wanted.left, wanted.width});
  return {rows.first, columns.first, rows.size, columns.size};
}

Image SampleWork::resize(const Image& source, const Resizing& resizing) {
  HEADRACE_ASSERT(can_resize(resizing.filter));
  // Pillow starts with the columns of a very tall image.
  const bool starts_vertically = resizing.to_height < resizing.from_height &&
                                 resizing.from_height > std::int64_t{100} * resizing.from_width;
  const Image halfway = resize_along(starts_vertically, source, resizing);
  return resize_along(!starts_vertically, halfway, resizing);
}

Image SampleWork::resize_along(bool is_vertical, const Image& source, const Resizing& resizing) {
  const Rect& wanted = resizing.wanted;
  ResizeAxis axis{resizing.from_width, resizing.to_width, resizing.filter};
  Range outputs{wanted.left, wanted.width};
  Size size{source.height, wanted.width};
  if (is_vertical) {
    axis = {resizing.from_height, resizing.to_height, resizing.filter};
    outputs = {wanted.top, wanted.height};
    size = {wanted.height, source.width};
  }
  const Range inputs = inputs_of(axis, outputs);
  HEADRACE_ASSERT(inputs.size == (is_vertical ? source.height : source.width));
  if (axis.from == axis.to) return source;

  resizes_.push_back({.is_vertical = is_vertical,
                      .axis = axis,
                      .first_output = outputs.first,
                      .outputs = outputs.size,
                      .first_input = inputs.first,
                      .weights = reserve(sizeof(int) * (2 + axis.max_taps()) * outputs.size),
                      .from = source,
                      .to = new_image(source.channels, size, source.depth + 1)});
  return resizes_.back().to;
}

Shown SampleWork::stage_shown(const Image& source, const Window& window, const Table* table) {
  Shown shown{.image = source, .window = window};
  shown.window.fill = colour_for(source, window.fill);
  if (table != nullptr) {
    const Levels& first = table->front();
    const Table staged = source.channels == 1 ? Table{first, first, first} : *table;
    shown.table = staging_->copy(bytes_of_values<Levels>(staged));
  }
  return shown;
}

Image SampleWork::add_edit(EditJob job, int channels) {
  const Window& window = job.from.window;
  job.to = new_image(channels, {window.y.size, window.x.size}, job.from.image.depth + 1);
  edits_.push_back(job);
  return job.to;
}

Image SampleWork::show(const Image& source, const Window& window, const Table* table) {
  return add_edit({.from = stage_shown(source, window, table)}, source.channels);
}

Image SampleWork::fill(const Image& source, const edit::Fill& fill) {
  return add_edit({.from = {source, whole_window(source)},
                   .change = EditJob::kFill,
                   .filled = fill.rect,
                   .colour = colour_for(source, fill.colour)},
                  source.channels);
}

Image SampleWork::to_grey(const Image& source, int channels) {
  return add_edit({.from = {source, whole_window(source)}, .change = EditJob::kToGrey}, channels);
}

void SampleWork::write(const Image& source, const Window& window, const Table* table,
                       const OutputFormat& format, std::span<const Patch> patches, Destination to) {
  WriteJob job{.from = stage_shown(source, window, table),
               .format = format,
               .patches = staging_->copy(bytes_of_values(patches)),
               .patch_count = static_cast<int>(patches.size()),
               .place = {window.y.size, window.x.size},
               .to = to};
  if (format.dtype == DType::kUInt8) job.format = {.channels_last = format.channels_last};
  writes_.push_back(job);
  has_noise_ = has_noise_ || std::ranges::any_of(patches, &Patch::has_noise);
}

std::size_t SampleWork::job_bytes() const {
  return decodes_.size() * sizeof(Placed<DecodeJob>) + unpacks_.size() * sizeof(Placed<UnpackJob>) +
         resizes_.size() * sizeof(Placed<ResizeJob>) + edits_.size() * sizeof(Placed<EditJob>) +
         writes_.size() * sizeof(Placed<WriteJob>);
}

// A batch's work.

void BatchWork::start(int samples, std::span<std::uint8_t> pinned) {
  HEADRACE_ASSERT(samples > 0);
  staging_.start(pinned);
  std::fill_n(staging_.reserve(samples).data, samples, 0);
  samples_.resize(samples);
  for (SampleWork& sample : samples_) sample.start(staging_);
  places_.clear();
  mixes_.clear();
}

SampleWork& BatchWork::start_sample(int slot) {
  samples_[slot].start(staging_);
  return samples_[slot];
}

void BatchWork::pad(int output, Size padded, std::uint32_t value_bits) {
  if (output >= std::ssize(places_)) places_.resize(output + 1);
  places_[output] = {padded.height, padded.width, value_bits};
}

void BatchWork::blend(const ImageStack& images, double own_share) {
  MixJob job = mix_job(images, {0, 0, images.height, images.width});
  job.blends = true;
  job.own_share = static_cast<float>(own_share);
  job.other_share = static_cast<float>(1 - own_share);
  mixes_.push_back(job);
}

void BatchWork::paste(const ImageStack& images, const Rect& rect) {
  if (rect.height > 0 && rect.width > 0) mixes_.push_back(mix_job(images, rect));
}

bool BatchWork::has_noise() const { return std::ranges::any_of(samples_, &SampleWork::has_noise_); }

std::size_t BatchWork::staged_bytes() const {
  std::size_t bytes = staging_.size() + mixes_.size() * sizeof(Placed<MixJob>);
  for (const SampleWork& sample : samples_) bytes += sample.job_bytes();
  if (has_noise()) bytes += sizeof(Quantiles);
  return bytes;
}

std::size_t BatchWork::scratch_offset() const {
  constexpr std::size_t kStep = 256;
  return (staged_bytes() + kStep - 1) / kStep * kStep;
}

std::size_t BatchWork::workspace_bytes(std::size_t budget) const {
  std::size_t largest = 0;
  std::size_t total = 0;
  for (const SampleWork& sample : samples_) {
    largest = std::max(largest, sample.scratch_bytes_);
    total += sample.scratch_bytes_;
  }
  const std::size_t offset = scratch_offset();
  return std::clamp(budget, offset + largest, offset + total);
}

}  // namespace headrace::gpu
