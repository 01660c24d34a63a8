#pragma once

#include <array>
#include <chrono>
#include <optional>
#include <utility>
#include <vector>

#include "base/pixels.h"
#include "formats/codecs/image.h"
#include "formats/codecs/resize.h"
#include "transforms/kernels/emit.h"
#include "transforms/kernels/kernels.h"
#include "transforms/run/patch.h"

namespace headrace {

struct Padding {
  int left = 0;
  int top = 0;
  int right = 0;
  int bottom = 0;
  PadMode mode = PadMode::kConstant;
  std::array<std::uint8_t, 3> fill = {};
};

struct Scene;

// An image as ops see it. They only add to a description, "this part of the source, resized, seen
// through a window and a table of colours", and write() then decodes and resizes no more than the
// window shows. An op that the description cannot take in makes the image so far the new source.
//
// It reuses its memory from image to image, so give each thread its own.
class Canvas {
 public:
  // With `fast_decode`, a resize may scale a JPEG in the DCT domain. A `scene` is told of each
  // change of geometry. `image` must outlive the work: a copy would slow small images down.
  void start(const StoredImage& image, int channels, bool fast_decode, Scene* scene = nullptr) {
    source_ = &image;
    channels_ = channels;
    fast_decode_ = fast_decode;
    owns_source_ = has_table_ = false;
    scene_ = scene;
    resizing_.reset();
    show_all(image.info.height, image.info.width);
  }
  void start(StoredImage&&, int, bool, Scene* = nullptr) = delete;

  // From uint8 H×W×C or H×W, which it copies.
  void start(const Array& image, Scene* scene);

  [[nodiscard]] int height() const { return window_.y.size; }
  [[nodiscard]] int width() const { return window_.x.size; }
  [[nodiscard]] int channels() const { return channels_; }
  [[nodiscard]] bool resizes() const { return resizing_.has_value(); }
  [[nodiscard]] Scene* scene() const { return scene_; }

  // Throws ArgumentError unless the image contains `rect`.
  void crop(const Rect& rect);
  void flip_horizontally();
  void flip_vertically();
  void pad(const Padding& padding);
  void resize(int height, int width, Filter filter);
  void warp(const Warp& warp);

  // Tables that follow each other become one.
  void map(const Table& table);

  // The image so far, dense, to read or to change in place. Valid until the next op.
  MutablePixels edit();

  // The same, with margins on all sides that no scene is told of. Only become() may follow.
  Pixels with_margins(int y, int x, PadMode mode);

  // For an op that cannot work in place: it writes to spare(), and the canvas then becomes that.
  MutablePixels spare(int channels, int height, int width);
  void become(const Pixels& spare);

  // uint8 H×W×C.
  [[nodiscard]] Array to_array();

  // The part of the stored image that write() would decode now.
  [[nodiscard]] Rect region() const;

  // Decodes `region` of the image that it has started on, for this and later starts on the same
  // image. Call unshare() before any other.
  void share(const Rect& region);
  void unshare() { shared_region_ = {}; }

  // What to paint over the output.
  std::vector<Patch>& patches() { return patches_; }

  void write(const OutputFormat& format, void* out, ByteSpan upcoming = {}, bool streams = false);

  // The time spent decoding since the last call.
  std::chrono::nanoseconds take_decode_time() { return std::exchange(decode_time_, {}); }

 private:
  static void flip(Axis& axis) {
    axis = {axis.size, axis.origin + axis.step * (axis.size - 1), -axis.step};
  }

  void show_all(int height, int width) {
    bounds_ = {0, 0, height, width};
    window_ = {{height}, {width}};
  }
  [[nodiscard]] Rect shown() const {
    return {window_.y.least(), window_.x.least(), height(), width()};
  }
  [[nodiscard]] bool shows_padding() const;
  [[nodiscard]] Rect needed() const;
  void add_padding(const Padding& padding);
  void flatten();
  void apply_table(Emission& emission);
  Pixels read(const Rect& rect, int shrink);
  Pixels decode(const Rect& rect, int shrink);
  Pixels read_resized(const Resizing& resizing);

  const StoredImage* source_ = nullptr;
  int channels_ = 0;
  bool fast_decode_ = false;
  bool owns_source_ = false;
  bool has_table_ = false;
  Scene* scene_ = nullptr;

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
  StoredImage flat_;
  Scratch mapped_;
  Rect shared_region_;
  Pixels shared_;
  std::vector<Patch> patches_;
  Table table_;
};

}  // namespace headrace
