#include "formats/file/reshaping.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "base/annotations.h"
#include "base/boxes.h"
#include "base/numbers.h"
#include "headrace/error.h"

namespace headrace {
namespace {

// Whether each orientation reverses the stored image's axis, before any transposition.
constexpr bool kReversesX[] = {false, false, true, true, false, false, false, true, true};
constexpr bool kReversesY[] = {false, false, false, true, true, false, true, true, false};

// For each place along an axis of the result, the offset of the nearest value in the source. The
// position is summed up step by step, as Pillow does it, so that it rounds alike.
std::vector<std::ptrdiff_t> nearest_offsets(int from_size, int to_size, bool is_reversed,
                                            std::ptrdiff_t stride) {
  std::vector<std::ptrdiff_t> offsets(to_size);
  const double step = static_cast<double>(from_size) / to_size;
  double position = step / 2;
  for (std::ptrdiff_t& offset : offsets) {
    int place = std::min(static_cast<int>(position), from_size - 1);
    if (is_reversed) place = from_size - 1 - place;
    offset = place * stride;
    position += step;
  }
  return offsets;
}

// The strides of `from` count elements of `element_size` bytes.
void resample_nearest(const Reshaping& reshaping, const Pixels& from, std::ptrdiff_t element_size,
                      std::uint8_t* to) {
  auto rows = nearest_offsets(from.height, reshaping.scaled(from.height),
                              kReversesY[reshaping.orientation], from.row_stride * element_size);
  auto columns = nearest_offsets(from.width, reshaping.scaled(from.width),
                                 kReversesX[reshaping.orientation], element_size);
  if (reshaping.transposes()) std::swap(rows, columns);
  for (int c = 0; c < from.channels; ++c) {
    const std::uint8_t* plane = from.data + c * from.plane_stride * element_size;
    for (const std::ptrdiff_t row : rows) {
      for (const std::ptrdiff_t column : columns) {
        for (std::ptrdiff_t i = 0; i < element_size; ++i) *to++ = plane[row + column + i];
      }
    }
  }
}

Array reshaped_mask(const Reshaping& reshaping, const Array& mask) {
  Shape shape = mask.shape();
  if (shape.size() < 2) throw ArgumentError("a mask's last two axes are its height and width");
  if (mask.size_bytes() == 0) return mask;
  std::int64_t& height = shape[shape.size() - 2];
  std::int64_t& width = shape.back();
  const auto element_size = static_cast<std::ptrdiff_t>(size_of(mask.dtype()));
  const auto planes = static_cast<int>(mask.size_bytes() / (element_size * height * width));
  const Pixels from = Pixels::dense(mask.as<const std::uint8_t>().data(), planes,
                                    static_cast<int>(height), static_cast<int>(width));
  height = reshaping.scaled(height);
  width = reshaping.scaled(width);
  if (reshaping.transposes()) std::swap(height, width);
  Array result(mask.dtype(), shape);
  resample_nearest(reshaping, from, element_size, result.as<std::uint8_t>().data());
  return result;
}

void move_point(const Reshaping& reshaping, double& x, double& y) {
  if (kReversesX[reshaping.orientation]) x = reshaping.width - x;
  if (kReversesY[reshaping.orientation]) y = reshaping.height - y;
  x = x * reshaping.scaled(reshaping.width) / reshaping.width;
  y = y * reshaping.scaled(reshaping.height) / reshaping.height;
  if (reshaping.transposes()) std::swap(x, y);
}

bool mirrors(const Reshaping& reshaping) {
  const bool reverses_one = kReversesX[reshaping.orientation] != kReversesY[reshaping.orientation];
  return reverses_one != reshaping.transposes();
}

void move_stored_box(const Reshaping& reshaping, BoxFormat format, std::span<double> values) {
  BoxCorners corners = corners_of(values, format);
  for (Corner& corner : corners) move_point(reshaping, corner.x, corner.y);
  if (!is_rotated(format)) {
    corners = upright_box_around(corners);
  } else if (mirrors(reshaping)) {  // They must still go clockwise.
    corners = {corners[1], corners[0], corners[3], corners[2]};
  }
  write_box(corners, format, values);
}

// `values` has sets of `count` keypoints, each of `columns` numbers.
void swap_sides(const Field& field, std::size_t count, std::size_t columns,
                std::vector<double>& values) {
  check_flip_pairs(field.flip_pairs, static_cast<std::int64_t>(count));
  for (std::size_t at = 0; at < values.size(); at += count * columns) {
    for (const auto& [left, right] : field.flip_pairs) {
      double* first = &values[at + left * columns];
      std::swap_ranges(first, first + columns, &values[at + right * columns]);
    }
  }
}

Array reshaped_points(const Reshaping& reshaping, const Array& points, const Field& field) {
  if (points.size_bytes() == 0) return points;
  const Shape& shape = points.shape();
  const bool are_boxes = field.role == Role::kBoxes;
  const std::size_t columns = shape.empty() ? 0 : shape.back();
  const std::size_t coordinates = are_boxes ? columns_of(field.box_format) : 2;
  if (columns < coordinates) {
    throw ArgumentError(fmt::format("a {} starts with {} numbers, but the value's rows have {}",
                                    are_boxes ? "box" : "keypoint", coordinates, columns));
  }
  std::vector<double> values(points.size_bytes() / size_of(points.dtype()));
  convert_numbers(points.dtype(), points.data(), DType::kFloat64, values.data(), values.size());
  for (std::size_t at = 0; at < values.size(); at += columns) {
    if (are_boxes) {
      move_stored_box(reshaping, field.box_format, std::span(values).subspan(at, columns));
    } else {
      move_point(reshaping, values[at], values[at + 1]);
    }
  }
  if (mirrors(reshaping) && !field.flip_pairs.empty() && shape.size() >= 2)
    swap_sides(field, shape[shape.size() - 2], columns, values);
  if (!is_floating(points.dtype())) {
    for (double& value : values) value = std::round(value);
  }
  Array result(points.dtype(), shape);
  convert_numbers(DType::kFloat64, values.data(), result.dtype(), result.data(), values.size());
  return result;
}

}  // namespace

int Reshaping::scaled(std::int64_t side) const {
  return std::max(1, static_cast<int>(std::lround(static_cast<double>(side) * scale)));
}

Pixels Reshaping::apply(const Pixels& planes, Scratch& scratch) const {
  if (!changes()) return planes;
  int new_height = scaled(planes.height);
  int new_width = scaled(planes.width);
  if (transposes()) std::swap(new_height, new_width);
  const MutablePixels result = scratch.pixels(planes.channels, new_height, new_width);
  resample_nearest(*this, planes, 1, result.data);
  return result;
}

Array Reshaping::apply(const Array& array, Role role) const {
  return apply(array, Field{.role = role});
}

Array Reshaping::apply(const Array& array, const Field& field) const {
  if (!changes() || !lies_on_image(field.role)) return array;
  const bool is_mask = field.role == Role::kMask || field.role == Role::kInstanceMasks;
  return is_mask ? reshaped_mask(*this, array) : reshaped_points(*this, array, field);
}

}  // namespace headrace
