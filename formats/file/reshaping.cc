#include "formats/file/reshaping.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>
#include <vector>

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

void move_point(const Reshaping& reshaping, bool rounds, double& x, double& y) {
  if (kReversesX[reshaping.orientation]) x = reshaping.width - x;
  if (kReversesY[reshaping.orientation]) y = reshaping.height - y;
  x = x * reshaping.scaled(reshaping.width) / reshaping.width;
  y = y * reshaping.scaled(reshaping.height) / reshaping.height;
  if (rounds) {
    x = std::round(x);
    y = std::round(y);
  }
  if (reshaping.transposes()) std::swap(x, y);
}

Array reshaped_points(const Reshaping& reshaping, const Array& points, bool are_boxes) {
  if (points.size_bytes() == 0) return points;
  const std::size_t columns = points.shape().empty() ? 0 : points.shape().back();
  if (are_boxes ? columns != 4 : columns < 2)
    throw ArgumentError("a box is x1, y1, x2, y2, and a keypoint starts with x, y");
  std::vector<double> values(points.size_bytes() / size_of(points.dtype()));
  convert_numbers(points.dtype(), points.data(), DType::kFloat64, values.data(), values.size());
  const bool rounds = !is_floating(points.dtype());
  for (std::size_t at = 0; at < values.size(); at += columns) {
    double* row = &values[at];
    move_point(reshaping, rounds, row[0], row[1]);
    if (!are_boxes) continue;
    move_point(reshaping, rounds, row[2], row[3]);
    if (row[0] > row[2]) std::swap(row[0], row[2]);
    if (row[1] > row[3]) std::swap(row[1], row[3]);
  }
  Array result(points.dtype(), points.shape());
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
  if (!changes() || role == Role::kNone || role == Role::kLabel) return array;
  if (role == Role::kMask) return reshaped_mask(*this, array);
  return reshaped_points(*this, array, /*are_boxes=*/role == Role::kBoxes);
}

}  // namespace headrace
