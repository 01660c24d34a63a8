#include "base/boxes.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/annotations.h"
#include "base/assert.h"

namespace headrace {
namespace {

constexpr double kRadiansPerDegree = std::numbers::pi / 180;

BoxCorners upright_box(double left, double top, double right, double bottom) {
  return {{{left, top}, {right, top}, {right, bottom}, {left, bottom}}};
}

// The point that lies `across` and `down` from `origin`, along axes that are turned by `radians`.
Corner offset_along_turned_axes(Corner origin, double across, double down, double radians) {
  const double cosine = std::cos(radians);
  const double sine = std::sin(radians);
  return {origin.x + across * cosine + down * sine, origin.y - across * sine + down * cosine};
}

BoxCorners rectangle_from(Corner first, double width, double height, double radians) {
  return {first, offset_along_turned_axes(first, width, 0, radians),
          offset_along_turned_axes(first, width, height, radians),
          offset_along_turned_axes(first, 0, height, radians)};
}

}  // namespace

BoxCorners corners_of(std::span<const double> values, BoxFormat format) {
  HEADRACE_ASSERT(std::ssize(values) >= columns_of(format));
  const Corner first{values[0], values[1]};
  switch (format) {
    case BoxFormat::kXyxy:
      return upright_box(first.x, first.y, values[2], values[3]);
    case BoxFormat::kXywh:
      return upright_box(first.x, first.y, first.x + values[2], first.y + values[3]);
    case BoxFormat::kCxcywh: {
      const double left = first.x - values[2] / 2;
      const double top = first.y - values[3] / 2;
      return upright_box(left, top, left + values[2], top + values[3]);
    }
    case BoxFormat::kXywhr:
      return rectangle_from(first, values[2], values[3], values[4] * kRadiansPerDegree);
    case BoxFormat::kCxcywhr:
      return rectangle_at(first, values[2], values[3], values[4] * kRadiansPerDegree);
    case BoxFormat::kXyxyxyxy:
      break;
  }
  return {{first, {values[2], values[3]}, {values[4], values[5]}, {values[6], values[7]}}};
}

void write_box(const BoxCorners& corners, BoxFormat format, std::span<double> values) {
  HEADRACE_ASSERT(std::ssize(values) >= columns_of(format));
  if (format == BoxFormat::kXyxyxyxy) {
    for (std::size_t i = 0; i < corners.size(); ++i) {
      values[2 * i] = corners[i].x;
      values[2 * i + 1] = corners[i].y;
    }
    return;
  }
  const Corner first = corners[0];
  const Corner diagonal{corners[2].x - first.x, corners[2].y - first.y};
  const bool starts_with_centre = format == BoxFormat::kCxcywh || format == BoxFormat::kCxcywhr;
  values[0] = starts_with_centre ? first.x + diagonal.x / 2 : first.x;
  values[1] = starts_with_centre ? first.y + diagonal.y / 2 : first.y;
  if (format == BoxFormat::kXyxy) {
    values[2] = corners[2].x;
    values[3] = corners[2].y;
  } else if (is_rotated(format)) {
    values[2] = distance_of(first, corners[1]);
    values[3] = distance_of(corners[1], corners[2]);
    values[4] = direction_of(first, corners[1]) / kRadiansPerDegree;
  } else {
    values[2] = diagonal.x;
    values[3] = diagonal.y;
  }
}

BoxCorners upright_box_around(const BoxCorners& points) {
  const auto [left, right] = std::ranges::minmax(points, {}, &Corner::x);
  const auto [top, bottom] = std::ranges::minmax(points, {}, &Corner::y);
  return upright_box(left.x, top.y, right.x, bottom.y);
}

double direction_of(Corner from, Corner to) { return std::atan2(from.y - to.y, to.x - from.x); }

double distance_of(Corner from, Corner to) { return std::hypot(to.x - from.x, to.y - from.y); }

BoxCorners rectangle_at(Corner centre, double width, double height, double radians) {
  const Corner first = offset_along_turned_axes(centre, -width / 2, -height / 2, radians);
  return rectangle_from(first, width, height, radians);
}

}  // namespace headrace
