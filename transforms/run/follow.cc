#include "transforms/run/follow.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "base/numbers.h"
#include "headrace/error.h"
#include "transforms/ops/adjust.h"

namespace headrace {
namespace {

void replay(const Move& move, std::uint8_t fill, Canvas& mask) {
  if (const auto* rect = std::get_if<Rect>(&move)) {
    mask.crop(*rect);
  } else if (const auto* flip = std::get_if<Flip>(&move)) {
    *flip == Flip::kHorizontal ? mask.flip_horizontally() : mask.flip_vertically();
  } else if (const auto* size = std::get_if<Size>(&move)) {
    mask.resize(size->height, size->width, Filter::kNearest);
  } else if (const auto* warp = std::get_if<Warp>(&move)) {
    mask.warp({warp->matrix, warp->height, warp->width, Filter::kNearest, {fill}});
  } else {
    Padding padding = std::get<Padding>(move);
    padding.fill = {fill};
    mask.pad(padding);
  }
}

// No move mixes pixels, so each byte of a wide type can go as an image of its own.
Array follow_mask(const Array& mask, double fill, const Scene& scene, Canvas& canvas) {
  Shape shape = mask.shape();
  if (shape.size() < 2 || (mask.size_bytes() > 0 && (shape.end()[-2] != scene.size.height ||
                                                     shape.back() != scene.size.width))) {
    throw ArgumentError(
        fmt::format("the mask is [{}], but its image is {}x{}; give them one size, or write it "
                    "with the type 'array'",
                    fmt::join(shape, ", "), scene.size.height, scene.size.width));
  }
  Size size = scene.size;
  for (const Move& move : scene.moves) size = size_after(size, move);
  shape.end()[-2] = size.height;
  shape.back() = size.width;
  if (mask.size_bytes() == 0) shape[0] = 0;
  Array result(mask.dtype(), shape);

  std::array<std::uint8_t, 8> fills = {};
  convert_numbers(DType::kFloat64, &fill, mask.dtype(), fills.data(), 1);
  const std::size_t width = size_of(mask.dtype());
  const std::size_t area = std::size_t{1} * scene.size.height * scene.size.width;
  Bytes moved(std::size_t{1} * size.height * size.width);
  for (std::size_t plane = 0; plane < mask.size_bytes() / area; ++plane) {
    const std::size_t byte = plane % width;
    const std::uint8_t* in = &mask.as<std::uint8_t>()[(plane - byte) * area + byte];
    const MutablePixels pixels = canvas.spare(1, scene.size.height, scene.size.width);
    std::uint8_t any = fills[byte];
    for (std::size_t i = 0; i < area; ++i) any |= pixels.data[i] = in[i * width];
    if (any == 0) continue;
    canvas.become(pixels);
    for (const Move& move : scene.moves) replay(move, fills[byte], canvas);
    canvas.write({}, moved.data());
    std::uint8_t* out = &result.as<std::uint8_t>()[(plane - byte) * moved.size() + byte];
    for (const std::uint8_t level : moved) *std::exchange(out, out + width) = level;
  }
  return result;
}

// A flip takes x to `size.width - inset - x`: boxes lie between pixels, and keypoints on them.
Point moved(Point point, const Move& move, Size size, int inset) {
  const auto [x, y] = point;
  if (const auto* rect = std::get_if<Rect>(&move)) return {x - rect->left, y - rect->top};
  if (const auto* padding = std::get_if<Padding>(&move))
    return {x + padding->left, y + padding->top};
  if (const auto* to = std::get_if<Size>(&move))
    return {x * to->width / size.width, y * to->height / size.height};
  if (const auto* flip = std::get_if<Flip>(&move))
    return *flip == Flip::kHorizontal ? Point{size.width - inset - x, y}
                                      : Point{x, size.height - inset - y};
  // The matrix goes from the result to the source, so this solves its two equations.
  const auto& m = std::get<Warp>(move).matrix;
  const double a = m[0] - x * m[6];
  const double b = m[1] - x * m[7];
  const double c = m[3] - y * m[6];
  const double d = m[4] - y * m[7];
  return {(d * (x - m[2]) - b * (y - m[5])) / (a * d - b * c),
          (a * (y - m[5]) - c * (x - m[2])) / (a * d - b * c)};
}

using Box = std::array<double, 4>;

Box corners_of(const double* box, BoxFormat format) {
  if (format == BoxFormat::kXyxy) return {box[0], box[1], box[2], box[3]};
  const double back = format == BoxFormat::kCxcywh ? 0.5 : 0;
  const Point first{box[0] - back * box[2], box[1] - back * box[3]};
  return {first.x, first.y, first.x + box[2], first.y + box[3]};
}

Box in_format(const Box& box, BoxFormat format) {
  if (format == BoxFormat::kXyxy) return box;
  const double on = format == BoxFormat::kCxcywh ? 0.5 : 0;
  const Point sides{box[2] - box[0], box[3] - box[1]};
  return {box[0] + on * sides.x, box[1] + on * sides.y, sides.x, sides.y};
}

void follow_box(double* values, BoxFormat format, const Scene& scene) {
  Box box = corners_of(values, format);
  Size size = scene.size;
  for (const Move& move : scene.moves) {
    std::array<Point, 4> corners;
    for (int i = 0; i < 4; ++i)
      corners[i] = moved({box[i & 2], box[1 + 2 * (i & 1)]}, move, size, 0);
    size = size_after(size, move);
    const auto [left, right] = std::ranges::minmax(corners, {}, &Point::x);
    const auto [top, bottom] = std::ranges::minmax(corners, {}, &Point::y);
    box = {left.x, top.y, right.x, bottom.y};
    if (std::holds_alternative<Flip>(move) || std::holds_alternative<Size>(move)) continue;
    for (int i = 0; i < 4; ++i)
      box[i] = std::clamp<double>(box[i], 0, i % 2 == 0 ? size.width : size.height);
  }
  std::ranges::copy(in_format(box, format), values);
}

void follow_point(std::span<double> values, const Scene& scene) {
  Point point{values[0], values[1]};
  Size size = scene.size;
  for (const Move& move : scene.moves) {
    point = moved(point, move, size, 1);
    size = size_after(size, move);
    const bool inside =
        point.x > -1 && point.x < size.width && point.y > -1 && point.y < size.height;
    if (!inside && values.size() == 3) values[2] = 0;
  }
  values[0] = point.x;
  values[1] = point.y;
}

// A copy as float64, whose last axis has from `least` to `most` values.
Array coordinates_of(const Array& value, std::int64_t least, std::int64_t most) {
  const Shape& shape = value.shape();
  if (value.size_bytes() == 0) return {DType::kFloat64, shape.size() > 1 ? shape : Shape{0, least}};
  if (shape.empty() || shape.back() < least || shape.back() > most) {
    throw ArgumentError(fmt::format("a SampleLambda gave it the shape [{}]; give [..., {}]",
                                    fmt::join(shape, ", "), least));
  }
  return converted(Array::copy_of(value.dtype(), shape, value.data()), DType::kFloat64);
}

}  // namespace

Size size_after(Size size, const Move& move) {
  if (const auto* rect = std::get_if<Rect>(&move)) return {rect->height, rect->width};
  if (const auto* warp = std::get_if<Warp>(&move)) return {warp->height, warp->width};
  if (const auto* by = std::get_if<Padding>(&move))
    return {by->top + size.height + by->bottom, by->left + size.width + by->right};
  return std::holds_alternative<Size>(move) ? std::get<Size>(move) : size;
}

Array follow(const Array& value, const Following& how, const Scene& scene, Canvas& canvas) {
  if (how.role == Role::kMask) return follow_mask(value, how.fill, scene, canvas);
  const bool boxes = how.role == Role::kBoxes;
  Array result = boxes ? coordinates_of(value, 4, 4)
                       : coordinates_of(value, 2, std::numeric_limits<std::int64_t>::max());
  const std::span<double> all = result.as<double>();
  for (std::size_t at = 0, each = result.shape().back(); at < all.size(); at += each)
    boxes ? follow_box(&all[at], how.format, scene) : follow_point(all.subspan(at, each), scene);
  return result;
}

std::vector<bool> passing(const Array& boxes, BoxFormat format, const BoxFilter& filter) {
  const Array coordinates = coordinates_of(boxes, 4, 4);
  std::vector<bool> kept;
  for (std::size_t at = 0; at < coordinates.as<double>().size(); at += 4) {
    const Box box = in_format(corners_of(&coordinates.as<double>()[at], format), BoxFormat::kXywh);
    kept.push_back(std::min(box[2], box[3]) >= filter.min_size &&
                   box[2] * box[3] >= filter.min_area);
  }
  return kept;
}

Array rows_of(const Array& value, const std::vector<bool>& kept) {
  Shape shape = value.shape();
  if (shape.empty() || shape[0] != std::ssize(kept)) {
    throw ArgumentError(
        fmt::format("SanitizeBoundingBoxes: it is [{}] for {} boxes; name only the fields with a "
                    "row for each as 'labels'",
                    fmt::join(shape, ", "), kept.size()));
  }
  shape[0] = std::count(kept.begin(), kept.end(), true);
  Array result(value.dtype(), shape);
  std::uint8_t* out = result.as<std::uint8_t>().data();
  for (std::size_t i = 0; i < kept.size(); ++i) {
    const std::size_t row = value.size_bytes() / kept.size();
    if (kept[i]) out = std::copy_n(value.as<std::uint8_t>().data() + i * row, row, out);
  }
  return result;
}

}  // namespace headrace
