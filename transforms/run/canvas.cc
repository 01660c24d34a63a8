#include "transforms/run/canvas.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/timed.h"
#include "headrace/error.h"
#include "transforms/plan/scene.h"

namespace headrace {
namespace {

bool contains(const Rect& outer, const Rect& inner) {
  return inner.top >= outer.top && inner.left >= outer.left &&
         inner.top + inner.height <= outer.top + outer.height &&
         inner.left + inner.width <= outer.left + outer.width;
}

Rect intersection(const Rect& a, const Rect& b) {
  const int top = std::max(a.top, b.top);
  const int left = std::max(a.left, b.left);
  return {top, left, std::min(a.top + a.height, b.top + b.height) - top,
          std::min(a.left + a.width, b.left + b.width) - left};
}

// Takes `size` positions from `first` on, which may lie outside the axis.
void slide(Axis& axis, int first, int size) {
  axis = {size, axis.origin + axis.step * first, axis.step};
}

void check_area(std::int64_t height, std::int64_t width) {
  if (height * width > kMaxPixels) {
    throw ArgumentError(fmt::format(
        "an op would make an image of {}x{}, and the limit is 2^28 pixels", height, width));
  }
}

// Out of line, so that a pipeline with no scene pays only for the test.
[[gnu::noinline]] void tell(Scene& scene, const auto& move) { scene.moves.emplace_back(move); }

}  // namespace

void Canvas::start(const Array& image, Scene* scene) {
  const Shape& shape = image.shape();
  check_area(shape[0], shape[1]);
  const MutablePixels pixels = spare(shape.size() == 3 ? static_cast<int>(shape[2]) : 1,
                                     static_cast<int>(shape[0]), static_cast<int>(shape[1]));
  deinterleave(image.as<const std::uint8_t>().data(), pixels);
  scene_ = scene;
  become(pixels);
}

bool Canvas::shows_padding() const { return !contains(bounds_, shown()); }

void Canvas::crop(const Rect& rect) {
  if (!contains({0, 0, height(), width()}, rect)) {
    throw ArgumentError(
        fmt::format("a crop of {}x{} does not fit in an image of {}x{}; resize or pad it first",
                    rect.height, rect.width, height(), width()));
  }
  if (scene_ != nullptr) tell(*scene_, rect);
  slide(window_.y, rect.top, rect.height);
  slide(window_.x, rect.left, rect.width);
}

void Canvas::flip_horizontally() {
  if (scene_ != nullptr) tell(*scene_, Flip::kHorizontal);
  flip(window_.x);
}

void Canvas::flip_vertically() {
  if (scene_ != nullptr) tell(*scene_, Flip::kVertical);
  flip(window_.y);
}

void Canvas::pad(const Padding& padding) {
  if ((padding.left | padding.top | padding.right | padding.bottom) == 0) return;
  if (scene_ != nullptr) tell(*scene_, padding);
  add_padding(padding);
}

void Canvas::add_padding(const Padding& padding) {
  if (has_table_ || shows_padding()) flatten();
  bounds_ = shown();
  window_.mode = padding.mode;
  window_.fill = padding.fill;
  slide(window_.y, -padding.top, padding.top + height() + padding.bottom);
  slide(window_.x, -padding.left, padding.left + width() + padding.right);
}

void Canvas::resize(int height, int width, Filter filter) {
  if (height == this->height() && width == this->width()) return;
  if (scene_ != nullptr) tell(*scene_, Size{height, width});
  // Pillow's weights are not exactly symmetric, so a flip cannot move past a resize.
  if (resizing_ || has_table_ || shows_padding() || window_.y.step < 0 || window_.x.step < 0)
    flatten();
  resized_part_ = shown();
  resizing_ = {resized_part_.height, resized_part_.width, height, width, filter};
  show_all(height, width);
}

void Canvas::warp(const Warp& warp) {
  const auto& m = warp.matrix;
  const bool shifts = m[0] == 1 && m[1] == 0 && m[3] == 0 && m[4] == 1 && m[6] == 0 && m[7] == 0 &&
                      m[2] == std::floor(m[2]) && m[5] == std::floor(m[5]) &&
                      std::abs(m[2]) < width() && std::abs(m[5]) < height() &&
                      warp.height == height() && warp.width == width();
  if (shifts) {  // The window can do that.
    const auto x = static_cast<int>(m[2]);
    const auto y = static_cast<int>(m[5]);
    pad({std::max(-x, 0), std::max(-y, 0), std::max(x, 0), std::max(y, 0), PadMode::kConstant,
         warp.fill});
    crop({std::max(y, 0), std::max(x, 0), warp.height, warp.width});
    return;
  }
  if (scene_ != nullptr) tell(*scene_, warp);
  const int margin = warp.filter == Filter::kNearest ? 0 : kWarpMargin;
  const Rect inner{margin, margin, height(), width()};
  const Pixels from = with_margins(margin, margin, PadMode::kEdge).crop(inner);
  const MutablePixels to = spare(channels_, warp.height, warp.width);
  kernels().warp(from, warp, to);
  become(to);
}

void Canvas::map(const Table& table) {
  if (!std::exchange(has_table_, true)) {
    table_ = table;
    return;
  }
  for (int c = 0; c < channels_; ++c) {
    for (std::uint8_t& level : table_[c]) level = table[c][level];
  }
}

MutablePixels Canvas::edit() {
  const bool as_it_is = owns_source_ && !has_table_ && !resizing_ && window_.y.step > 0 &&
                        window_.x.step > 0 && !shows_padding() &&
                        height() == source_->info.height && width() == source_->info.width;
  if (!as_it_is) flatten();
  return flattened_[0].pixels(channels_, height(), width());
}

Pixels Canvas::with_margins(int y, int x, PadMode mode) {
  if ((y | x) != 0) add_padding({x, y, x, y, mode});
  return edit();
}

MutablePixels Canvas::spare(int channels, int height, int width) {
  check_area(height, width);
  return flattened_[1].pixels(channels, height, width);
}

void Canvas::become(const Pixels& spare) {
  std::swap(flattened_[0], flattened_[1]);
  flat_ = {{ImageFormat::kRaw, spare.height, spare.width}, spare};
  start(flat_, spare.channels, false, scene_);
  owns_source_ = spare.plane_stride != 0;
}

void Canvas::flatten() {
  const MutablePixels flat = spare(channels_, height(), width());
  write({}, flat.data);
  become(flat);
}

Array Canvas::to_array() {
  check_area(height(), width());
  Array image(DType::kUInt8, {height(), width(), channels_});
  write({.channels_last = true}, image.data());
  return image;
}

Rect Canvas::region() const { return resizing_ ? resized_part_ : needed(); }

void Canvas::share(const Rect& region) {
  shared_ = read(region, 1);
  shared_region_ = region;
}

inline Pixels Canvas::read(const Rect& rect, int shrink) {
  return source_->info.format == ImageFormat::kRaw ? source_->pixels.crop(rect)
                                                   : decode(rect, shrink);
}

Pixels Canvas::decode(const Rect& rect, int shrink) {
  if (shrink == 1 && contains(shared_region_, rect)) {
    return shared_.crop(
        {rect.top - shared_region_.top, rect.left - shared_region_.left, rect.height, rect.width});
  }
  unshare();  // It lies in the decoder's memory.
  const Timed timed(decode_time_);
  return decoder_.decode(source_->encoded, rect, channels_, shrink);
}

Pixels Canvas::read_resized(const Resizing& resizing) {
  int shrink = fast_decode_ && source_->info.format == ImageFormat::kJpeg ? 8 : 1;
  while (shrink > 1 && (resizing.from_height / shrink < resizing.to_height ||
                        resizing.from_width / shrink < resizing.to_width)) {
    shrink /= 2;
  }
  const auto scaled = [&](int position) { return (position + shrink / 2) / shrink; };
  const int top = scaled(resized_part_.top);
  const int left = scaled(resized_part_.left);
  Resizing shrunk = resizing;
  shrunk.from_height = scaled(resized_part_.top + resized_part_.height) - top;
  shrunk.from_width = scaled(resized_part_.left + resized_part_.width) - left;
  const Rect needed = resizer_.prepare(shrunk);
  return resizer_.run(
      read({top + needed.top, left + needed.left, needed.height, needed.width}, shrink));
}

inline Rect Canvas::needed() const {
  const Rect needed = intersection(bounds_, shown());
  // Mirrored padding reads pixels that the window does not show.
  const bool all = needed.height <= 0 || needed.width <= 0 ||
                   (window_.mode != PadMode::kConstant && shows_padding());
  return all ? bounds_ : needed;
}

void Canvas::apply_table(Emission& emission) {
  const MutablePixels to = mapped_.pixels(channels_, emission.source.height, emission.source.width);
  kernels().map(emission.source, table_, to);
  emission.source = to;
  for (int c = 0; c < channels_; ++c) emission.window.fill[c] = table_[c][window_.fill[c]];
}

void Canvas::write(const OutputFormat& format, void* out, ByteSpan upcoming, bool streams) {
  const Rect part = needed();
  if (resizing_) resizing_->wanted = part;
  Emission emission{resizing_ ? read_resized(*resizing_) : read(part, 1),
                    window_,
                    &format,
                    out,
                    upcoming,
                    streams};
  emission.window.y.origin -= part.top;
  emission.window.x.origin -= part.left;
  if (has_table_) apply_table(emission);
  emit(emission, segments_);
}

}  // namespace headrace
