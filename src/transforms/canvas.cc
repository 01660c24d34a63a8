#include "transforms/canvas.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/timed.h"
#include "headrace/error.h"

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

}  // namespace

void Canvas::start(const StoredImage& image, int channels, bool fast_decode) {
  source_ = image;
  channels_ = channels;
  fast_decode_ = fast_decode;
  resizing_.reset();
  show_all(image.info.height, image.info.width);
}

void Canvas::show_all(int height, int width) {
  bounds_ = {0, 0, height, width};
  window_ = {{height}, {width}};
}

bool Canvas::shows_padding() const { return !contains(bounds_, shown()); }

void Canvas::crop(const Rect& rect) {
  if (!contains({0, 0, height(), width()}, rect)) {
    throw ArgumentError(
        fmt::format("a crop of {}x{} does not fit in an image of {}x{}; resize or pad it first",
                    rect.height, rect.width, height(), width()));
  }
  slide(window_.y, rect.top, rect.height);
  slide(window_.x, rect.left, rect.width);
}

void Canvas::pad(const Padding& padding) {
  if ((padding.left | padding.top | padding.right | padding.bottom) == 0) return;
  if (shows_padding()) flatten();
  bounds_ = shown();
  window_.mode = padding.mode;
  window_.fill = padding.fill;
  slide(window_.y, -padding.top, padding.top + height() + padding.bottom);
  slide(window_.x, -padding.left, padding.left + width() + padding.right);
}

void Canvas::resize(int height, int width, Filter filter) {
  if (height == this->height() && width == this->width()) return;
  // Pillow's weights are not exactly symmetric, so a flip cannot move past a resize.
  if (resizing_ || shows_padding() || window_.y.step < 0 || window_.x.step < 0) flatten();
  resized_part_ = shown();
  resizing_ = {resized_part_.height, resized_part_.width, height, width, filter};
  show_all(height, width);
}

void Canvas::flatten() {
  check_area(height(), width());
  const MutablePixels flat = flattened_[1].pixels(channels_, height(), width());
  write({}, flat.data);
  std::swap(flattened_[0], flattened_[1]);
  start({{ImageFormat::kRaw, flat.height, flat.width}, flat}, channels_, false);
}

Pixels Canvas::read(const Rect& rect, int shrink) {
  if (source_.info.format == ImageFormat::kRaw) return source_.pixels.crop(rect);
  const Timed timed(decode_time_);
  return decoder_.decode(source_.encoded, rect, channels_, shrink);
}

Pixels Canvas::read_resized(const Resizing& resizing) {
  int shrink = fast_decode_ && source_.info.format == ImageFormat::kJpeg ? 8 : 1;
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

void Canvas::write(const OutputFormat& format, void* out, ByteSpan upcoming) {
  Rect needed = intersection(bounds_, shown());
  // Mirrored padding reads pixels that the window does not show.
  if (needed.height <= 0 || needed.width <= 0 ||
      (window_.mode != PadMode::kConstant && shows_padding()))
    needed = bounds_;
  if (resizing_) resizing_->wanted = needed;
  Emission emission{resizing_ ? read_resized(*resizing_) : read(needed, 1), window_, &format, out,
                    upcoming};
  emission.window.y.origin -= needed.top;
  emission.window.x.origin -= needed.left;
  emit(emission, segments_);
}

}  // namespace headrace
