#include "transforms/run/pad_passes.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <numeric>
#include <span>
#include <utility>

#include "base/assert.h"

namespace headrace {
namespace {

// An image is converted this many rows at a time, which are still in the cache when they are
// padded.
constexpr int kBandRows = 32;

template <typename Word>
void fill_words(std::uint8_t* begin, std::uint8_t* end, const Array& value) {
  Word word = 0;
  std::memcpy(&word, value.data(), sizeof word);
  std::fill(reinterpret_cast<Word*>(begin), reinterpret_cast<Word*>(end), word);
}

// It does nothing if `value` is empty.
void fill_with(std::uint8_t* begin, std::uint8_t* end, const Array& value) {
  const std::size_t size = value.size_bytes();
  if (size == 1) fill_words<std::uint8_t>(begin, end, value);
  if (size == 2) fill_words<std::uint16_t>(begin, end, value);
  if (size == 4) fill_words<std::uint32_t>(begin, end, value);
  if (size == 8) fill_words<std::uint64_t>(begin, end, value);
}

class CopyPass final : public BatchPass {
 public:
  CopyPass(std::vector<Array> samples, Array values, Array padding, std::size_t written_bytes)
      : samples_(std::move(samples)),
        values_(std::move(values)),
        padding_(std::move(padding)),
        sample_bytes_(values_.size_bytes() / samples_.size()),
        written_bytes_(written_bytes) {}

  [[nodiscard]] std::int64_t item_count() const override { return std::ssize(samples_); }
  [[nodiscard]] std::size_t bytes() const override { return written_bytes_; }

  void run(std::int64_t item, Scratch& /*scratch*/) const override {
    const Array& sample = samples_[item];
    const std::uint8_t* from = sample.as<std::uint8_t>().data();
    std::uint8_t* to = values_.as<std::uint8_t>().data() + item * sample_bytes_;
    if (sample.size_bytes() == sample_bytes_) {
      std::copy_n(from, sample_bytes_, to);
    } else if (sample.size_bytes() == 0) {
      fill_with(to, to + sample_bytes_, padding_);
    } else {
      copy_to_corner(from, sample.shape(), to, std::span(values_.shape()).subspan(1));
    }
  }

 private:
  // Returns the end of what it has read.
  const std::uint8_t* copy_to_corner(const std::uint8_t* from, std::span<const std::int64_t> shape,
                                     std::uint8_t* to,
                                     std::span<const std::int64_t> padded_shape) const {
    const std::span<const std::int64_t> row_shape = padded_shape.subspan(1);
    const std::size_t row_bytes = std::accumulate(row_shape.begin(), row_shape.end(),
                                                  size_of(values_.dtype()), std::multiplies<>());
    if (std::ranges::equal(shape.subspan(1), row_shape)) {
      std::copy_n(from, shape[0] * row_bytes, to);
      from += shape[0] * row_bytes;
    } else {
      for (std::int64_t row = 0; row < shape[0]; ++row) {
        from = copy_to_corner(from, shape.subspan(1), to + row * row_bytes, row_shape);
      }
    }
    fill_with(to + shape[0] * row_bytes, to + padded_shape[0] * row_bytes, padding_);
    return from;
  }

  std::vector<Array> samples_;
  Array values_;
  Array padding_;
  std::size_t sample_bytes_;
  std::size_t written_bytes_;
};

class ConvertPass final : public BatchPass {
 public:
  ConvertPass(std::vector<Array> images, Array values, Array padding, const OutputFormat& format)
      : images_(std::move(images)),
        values_(std::move(values)),
        padding_(std::move(padding)),
        format_(format),
        padded_height_(static_cast<int>(values_.shape()[format.channels_last ? 1 : 2])),
        padded_width_(static_cast<int>(values_.shape()[format.channels_last ? 2 : 3])) {}

  [[nodiscard]] std::int64_t item_count() const override { return std::ssize(images_); }
  [[nodiscard]] std::size_t bytes() const override { return values_.size_bytes(); }

  void run(std::int64_t item, Scratch& scratch) const override {
    const Shape& shape = images_[item].shape();
    const Pixels image =
        Pixels::dense(images_[item].as<std::uint8_t>().data(), static_cast<int>(shape[0]),
                      static_cast<int>(shape[1]), static_cast<int>(shape[2]));
    const std::size_t sample_bytes = values_.size_bytes() / images_.size();
    std::uint8_t* out = values_.as<std::uint8_t>().data() + item * sample_bytes;
    if (format_.channels_last) return write_rows(image, format_, out, scratch);
    for (int c = 0; c < image.channels; ++c) {
      const OutputFormat format{
          .dtype = format_.dtype, .offset = {format_.offset[c]}, .scale = {format_.scale[c]}};
      write_rows(Pixels::dense(image.row(c, 0), 1, image.height, image.width), format,
                 out + c * (sample_bytes / image.channels), scratch);
    }
  }

 private:
  // `pixels` is one plane, or planes that `format` interleaves.
  void write_rows(const Pixels& pixels, const OutputFormat& format, std::uint8_t* out,
                  Scratch& scratch) const {
    HEADRACE_ASSERT(pixels.height <= padded_height_ && pixels.width <= padded_width_);
    const std::size_t pixel_bytes = size_of(format.dtype) * pixels.channels;
    const std::size_t row_bytes = pixel_bytes * padded_width_;
    for (int top = 0; top < pixels.height; top += kBandRows) {
      const int rows = std::min(kBandRows, pixels.height - top);
      emit({.source = pixels.crop({top, 0, rows, pixels.width}),
            .window = {.y = {rows}, .x = {padded_width_}},
            .format = &format,
            .out = out + top * row_bytes},
           scratch);
      for (int y = top; y < top + rows; ++y) {
        std::uint8_t* row = out + y * row_bytes;
        fill_with(row + pixels.width * pixel_bytes, row + row_bytes, padding_);
      }
    }
    fill_with(out + pixels.height * row_bytes, out + padded_height_ * row_bytes, padding_);
  }

  std::vector<Array> images_;
  Array values_;
  Array padding_;
  OutputFormat format_;
  int padded_height_;
  int padded_width_;
};

}  // namespace

std::unique_ptr<BatchPass> copy_pass(std::vector<Array> samples, Array values, Array padding,
                                     std::size_t written_bytes) {
  return std::make_unique<CopyPass>(std::move(samples), std::move(values), std::move(padding),
                                    written_bytes);
}

std::unique_ptr<BatchPass> convert_pass(std::vector<Array> images, Array values, Array padding,
                                        const OutputFormat& format) {
  return std::make_unique<ConvertPass>(std::move(images), std::move(values), std::move(padding),
                                       format);
}

}  // namespace headrace
