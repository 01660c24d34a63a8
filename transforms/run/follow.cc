#include "transforms/run/follow.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <type_traits>
#include <variant>

#include "base/numbers.h"
#include "headrace/error.h"
#include "transforms/run/apply_edits.h"

namespace headrace {
namespace {

// The edits that move pixels.
using Motion = std::variant<edit::Crop, edit::Flip, edit::Pad, edit::Resample, edit::Warp>;

// Each kind of edit must be named here, so that no new one leaves the annotations behind.
std::optional<Motion> motion_of(const edit::Crop& crop) { return crop; }
std::optional<Motion> motion_of(const edit::Pad& padding) { return padding; }
std::optional<Motion> motion_of(const edit::Resample& resample) { return resample; }
std::optional<Motion> motion_of(const edit::Warp& warp) { return warp; }
std::optional<Motion> motion_of(const edit::Adjust& /*adjust*/) { return std::nullopt; }
std::optional<Motion> motion_of(const edit::Blur& /*blur*/) { return std::nullopt; }
std::optional<Motion> motion_of(const edit::Fill& /*fill*/) { return std::nullopt; }
std::optional<Motion> motion_of(const edit::Patch& /*patch*/) { return std::nullopt; }
std::optional<Motion> motion_of(const edit::PermuteChannels& /*order*/) { return std::nullopt; }
std::optional<Motion> motion_of(const edit::Blend& /*blend*/) { return std::nullopt; }
std::optional<Motion> motion_of(const AnnotationEdit auto& /*edit*/) { return std::nullopt; }
std::optional<Motion> motion_of(const edit::Flip& flip) {
  if (!flip.horizontal && !flip.vertical) return std::nullopt;
  return flip;
}

Size size_after(const edit::Crop& crop, Size /*size*/) {
  return {crop.rect.height, crop.rect.width};
}
Size size_after(const edit::Flip& /*flip*/, Size size) { return size; }
Size size_after(const edit::Pad& padding, Size size) {
  return {padding.top + size.height + padding.bottom, padding.left + size.width + padding.right};
}
Size size_after(const edit::Resample& resample, Size /*size*/) { return resample.size; }
Size size_after(const edit::Warp& warp, Size /*size*/) { return {warp.height, warp.width}; }

// One motion, with the image's size on both sides of it.
struct SizedMotion {
  Motion motion;
  Size before;
  Size after;
};

std::vector<SizedMotion> motions_of(const Draws& draws) {
  std::vector<SizedMotion> motions;
  Size size = draws.initial_size();
  for (const Edit& edit : draws.edits()) {
    const auto motion = std::visit([](const auto& kind) { return motion_of(kind); }, edit);
    if (!motion) continue;
    const Size after =
        std::visit([&](const auto& kind) { return size_after(kind, size); }, *motion);
    motions.push_back({*motion, size, after});
    size = after;
  }
  return motions;
}

// Masks.

// The same motion with the nearest pixel, and with the mask's fill.
Edit edit_for_mask(const Motion& motion, std::uint8_t fill) {
  return std::visit(
      [&](auto kind) -> Edit {
        if constexpr (requires { kind.filter; }) kind.filter = Filter::kNearest;
        if constexpr (requires { kind.fill; }) kind.fill = {fill};
        return kind;
      },
      motion);
}

Shape shape_of_moved_mask(const Array& mask, Size before, Size after) {
  Shape shape = mask.shape();
  const std::size_t axes = shape.size();
  const bool is_empty = mask.size_bytes() == 0;
  const bool fits =
      axes >= 2 && (is_empty || (shape[axes - 2] == before.height && shape.back() == before.width));
  if (!fits) {
    throw ArgumentError(
        fmt::format("the mask is [{}], but its image is {}x{}; give them one size, or write it "
                    "with the type 'array'",
                    fmt::join(shape, ", "), before.height, before.width));
  }
  shape[axes - 2] = after.height;
  shape[axes - 1] = after.width;
  if (is_empty) shape[0] = 0;
  return shape;
}

// No motion of a mask mixes pixels, so each byte of a wide type can go as an image of its own.
Array follow_mask(const Array& mask, double fill, const Draws& draws, LazyImage& image) {
  const Size before = draws.initial_size();
  const Size after = draws.size();
  Array result(mask.dtype(), shape_of_moved_mask(mask, before, after));
  const std::vector<SizedMotion> motions = motions_of(draws);

  std::array<std::uint8_t, 8> fill_bytes = {};
  convert_numbers(DType::kFloat64, &fill, mask.dtype(), fill_bytes.data(), 1);
  const std::size_t value_size = size_of(mask.dtype());
  const std::size_t area_before = static_cast<std::size_t>(before.height) * before.width;
  const std::size_t area_after = static_cast<std::size_t>(after.height) * after.width;
  const std::size_t planes = mask.size_bytes() / value_size / area_before;
  Bytes moved(area_after);
  for (std::size_t plane = 0; plane < planes; ++plane) {
    for (std::size_t byte = 0; byte < value_size; ++byte) {
      const std::uint8_t* in = &mask.as<std::uint8_t>()[plane * area_before * value_size + byte];
      const MutablePixels pixels = image.spare(1, before);
      std::uint8_t any_bits = fill_bytes[byte];
      for (std::size_t i = 0; i < area_before; ++i) {
        const std::uint8_t level = in[i * value_size];
        pixels.data[i] = level;
        any_bits |= level;
      }
      if (any_bits == 0) continue;  // The result starts as zeros.

      image.replace_with(pixels);
      for (const SizedMotion& each : motions) {
        const Edit edit = edit_for_mask(each.motion, fill_bytes[byte]);
        apply_edits({&edit, 1}, image);
      }
      image.write({}, moved.data());
      std::uint8_t* out = &result.as<std::uint8_t>()[plane * area_after * value_size + byte];
      const std::uint8_t* levels = moved.data();
      for (std::size_t i = 0; i < area_after; ++i) out[i * value_size] = levels[i];
    }
  }
  return result;
}

// Points.

// Where a motion takes one point.
struct PointMover {
  Point point;
  Size size;

  // A flip takes x to `size.width - inset - x`. Boxes lie between pixels, with an inset of 0.
  // Keypoints lie on them, with an inset of 1.
  int inset = 0;

  Point operator()(const edit::Crop& crop) const {
    return {point.x - crop.rect.left, point.y - crop.rect.top};
  }

  Point operator()(const edit::Pad& padding) const {
    return {point.x + padding.left, point.y + padding.top};
  }

  Point operator()(const edit::Resample& resample) const {
    return {point.x * resample.size.width / size.width,
            point.y * resample.size.height / size.height};
  }

  Point operator()(const edit::Flip& flip) const {
    Point flipped = point;
    if (flip.horizontal) flipped.x = size.width - inset - point.x;
    if (flip.vertical) flipped.y = size.height - inset - point.y;
    return flipped;
  }

  // The matrix goes from the result to the source, so this solves its two equations.
  Point operator()(const edit::Warp& warp) const {
    const auto [x, y] = point;
    const auto& m = warp.matrix;
    const double a = m[0] - x * m[6];
    const double b = m[1] - x * m[7];
    const double c = m[3] - y * m[6];
    const double d = m[4] - y * m[7];
    const double determinant = a * d - b * c;
    return {(d * (x - m[2]) - b * (y - m[5])) / determinant,
            (a * (y - m[5]) - c * (x - m[2])) / determinant};
  }
};

// `values` is (x, y), or (x, y, visibility), or has further columns that stay as they are.
void follow_keypoint(std::span<double> values, std::span<const SizedMotion> motions) {
  Point point{values[0], values[1]};
  for (const auto& [motion, before, after] : motions) {
    point = std::visit(PointMover{point, before, /*inset=*/1}, motion);
    const bool is_inside =
        point.x > -1 && point.x < after.width && point.y > -1 && point.y < after.height;
    if (!is_inside && values.size() == 3) values[2] = 0;
  }
  values[0] = point.x;
  values[1] = point.y;
}

// Boxes.

struct Box {
  double left;
  double top;
  double right;
  double bottom;

  [[nodiscard]] double width() const { return right - left; }
  [[nodiscard]] double height() const { return bottom - top; }
};

Box read_box(std::span<const double> values, BoxFormat format) {
  if (format == BoxFormat::kXyxy) return {values[0], values[1], values[2], values[3]};
  const double anchor = format == BoxFormat::kCxcywh ? 0.5 : 0;  // As a share of each side.
  const double left = values[0] - anchor * values[2];
  const double top = values[1] - anchor * values[3];
  return {left, top, left + values[2], top + values[3]};
}

std::array<double, 4> values_of(const Box& box, BoxFormat format) {
  if (format == BoxFormat::kXyxy) return {box.left, box.top, box.right, box.bottom};
  const double anchor = format == BoxFormat::kCxcywh ? 0.5 : 0;
  return {box.left + anchor * box.width(), box.top + anchor * box.height(), box.width(),
          box.height()};
}

Box clamp_box(const Box& box, Size image) {
  const auto clamp_x = [&](double x) { return std::clamp<double>(x, 0, image.width); };
  const auto clamp_y = [&](double y) { return std::clamp<double>(y, 0, image.height); };
  return {clamp_x(box.left), clamp_y(box.top), clamp_x(box.right), clamp_y(box.bottom)};
}

void follow_box(std::span<double> values, BoxFormat format, std::span<const SizedMotion> motions) {
  Box box = read_box(values, format);
  for (const auto& [motion, before, after] : motions) {
    std::array<Point, 4> corners = {{{box.left, box.top},
                                     {box.left, box.bottom},
                                     {box.right, box.top},
                                     {box.right, box.bottom}}};
    for (Point& corner : corners) corner = std::visit(PointMover{corner, before}, motion);
    const auto [left, right] = std::ranges::minmax(corners, {}, &Point::x);
    const auto [top, bottom] = std::ranges::minmax(corners, {}, &Point::y);
    box = {left.x, top.y, right.x, bottom.y};
    // torchvision clamps after every op but these two.
    const bool stays_inside = std::holds_alternative<edit::Flip>(motion) ||
                              std::holds_alternative<edit::Resample>(motion);
    if (!stays_inside) box = clamp_box(box, after);
  }
  std::ranges::copy(values_of(box, format), values.begin());
}

// A copy as float64, whose last axis has from `min_columns` to `max_columns` values.
Array copy_coordinates(const Array& value, std::int64_t min_columns, std::int64_t max_columns) {
  const Shape& shape = value.shape();
  if (value.size_bytes() == 0) {
    return {DType::kFloat64, shape.size() > 1 ? shape : Shape{0, min_columns}};
  }
  if (shape.empty() || shape.back() < min_columns || shape.back() > max_columns) {
    throw ArgumentError(fmt::format("a SampleLambda gave it the shape [{}]; give [..., {}]",
                                    fmt::join(shape, ", "), min_columns));
  }
  return converted(Array::copy_of(value.dtype(), shape, value.data()), DType::kFloat64);
}

}  // namespace

Array follow(const Array& value, const node::Follow& how, const Draws& draws, LazyImage& scratch) {
  if (how.role == Role::kMask) return follow_mask(value, how.fill, draws, scratch);
  const bool has_boxes = how.role == Role::kBoxes;
  Array result = has_boxes ? copy_coordinates(value, 4, 4)
                           : copy_coordinates(value, 2, std::numeric_limits<std::int64_t>::max());
  const std::vector<SizedMotion> motions = motions_of(draws);
  const std::span<double> values = result.as<double>();
  const std::size_t columns = result.shape().back();
  for (std::size_t start = 0; start < values.size(); start += columns) {
    if (has_boxes) {
      follow_box(values.subspan(start, columns), how.format, motions);
    } else {
      follow_keypoint(values.subspan(start, columns), motions);
    }
  }
  return result;
}

std::vector<bool> boxes_to_keep(const Array& boxes, BoxFormat format,
                                const node::SanitizeBoxes& limits) {
  const Array coordinates = copy_coordinates(boxes, 4, 4);
  const std::span<const double> values = coordinates.as<double>();
  std::vector<bool> keep;
  for (std::size_t start = 0; start < values.size(); start += 4) {
    const Box box = read_box(values.subspan(start, 4), format);
    keep.push_back(std::min(box.width(), box.height()) >= limits.min_size &&
                   box.width() * box.height() >= limits.min_area);
  }
  return keep;
}

Array select_rows(const Array& value, const std::vector<bool>& keep) {
  Shape shape = value.shape();
  if (shape.empty() || shape[0] != std::ssize(keep)) {
    throw ArgumentError(
        fmt::format("SanitizeBoundingBoxes: it is [{}] for {} boxes; name only the fields with a "
                    "row for each as 'labels'",
                    fmt::join(shape, ", "), keep.size()));
  }
  shape[0] = std::count(keep.begin(), keep.end(), true);
  Array result(value.dtype(), shape);
  const std::uint8_t* in = value.as<std::uint8_t>().data();
  std::uint8_t* out = result.as<std::uint8_t>().data();
  for (std::size_t row = 0; row < keep.size(); ++row) {
    const std::size_t row_bytes = value.size_bytes() / keep.size();
    if (keep[row]) out = std::copy_n(in + row * row_bytes, row_bytes, out);
  }
  return result;
}

}  // namespace headrace
