#pragma once

#include <array>
#include <chrono>
#include <optional>
#include <utility>

#include "base/pixels.h"
#include "codecs/image.h"
#include "codecs/resize.h"
#include "transforms/emit.h"

namespace headrace {

struct Padding {
  int left = 0;
  int top = 0;
  int right = 0;
  int bottom = 0;
  PadMode mode = PadMode::kConstant;
  std::array<std::uint8_t, 3> fill = {};
};

// An image as ops see it. They only add to a description, "this part of the source, resized, seen
// through a window", and write() then decodes and resizes no more than the window shows. An op
// that the description cannot take in makes the image so far the new source.
//
// It reuses its memory from image to image, so give each thread its own.
class Canvas {
 public:
  // With `fast_decode`, a resize may scale a JPEG in the DCT domain.
  void start(const StoredImage& image, int channels, bool fast_decode);

  [[nodiscard]] int height() const { return window_.y.size; }
  [[nodiscard]] int width() const { return window_.x.size; }

  // Throws ArgumentError unless the image contains `rect`.
  void crop(const Rect& rect);
  void flip_horizontally() { flip(window_.x); }
  void flip_vertically() { flip(window_.y); }
  void pad(const Padding& padding);
  void resize(int height, int width, Filter filter);

  void write(const OutputFormat& format, void* out, ByteSpan upcoming = {});

  // The time spent decoding since the last call.
  std::chrono::nanoseconds take_decode_time() { return std::exchange(decode_time_, {}); }

 private:
  static void flip(Axis& axis) {
    axis = {axis.size, axis.origin + axis.step * (axis.size - 1), -axis.step};
  }

  void show_all(int height, int width);
  [[nodiscard]] Rect shown() const {
    return {window_.y.least(), window_.x.least(), height(), width()};
  }
  [[nodiscard]] bool shows_padding() const;
  void flatten();
  Pixels read(const Rect& rect, int shrink);
  Pixels read_resized(const Resizing& resizing);

  StoredImage source_;
  int channels_ = 0;
  bool fast_decode_ = false;

  // If there is a resize, it takes `resized_part_` of the source, and the rest refers to its
  // result.
  std::optional<Resizing> resizing_;
  Rect resized_part_;
  Rect bounds_;  // Padding starts beyond these.
  Window window_;

  std::chrono::nanoseconds decode_time_{};
  ImageDecoder decoder_;
  Resizer resizer_;
  Scratch segments_;
  std::array<Scratch, 2> flattened_;  // The first may be the source.
};

}  // namespace headrace
