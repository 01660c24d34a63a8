#include "formats/file/reshaping.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/numbers.h"
#include "headrace/error.h"

namespace headrace {
namespace {

// Whether each orientation reverses the stored image's axis, before any transposition.
constexpr bool kReversesX[] = {false, false, true, true, false, false, false, true, true};
constexpr bool kReversesY[] = {false, false, false, true, true, false, true, true, false};

// For each place along an axis of the result, the source's offset. Summed up as Pillow does it.
std::vector<std::ptrdiff_t> nearest(int from, int to, bool reversed, std::ptrdiff_t stride) {
  std::vector<std::ptrdiff_t> offsets(to);
  const double step = static_cast<double>(from) / to;
  double at = step / 2;
  for (std::ptrdiff_t& offset : offsets) {
    const int place = std::min(static_cast<int>(at), from - 1);
    offset = (reversed ? from - 1 - place : place) * stride;
    at += step;
  }
  return offsets;
}

// `from` has elements of `size` bytes.
void gather(const Reshaping& how, const Pixels& from, std::ptrdiff_t size, std::uint8_t* to) {
  auto rows = nearest(from.height, how.scaled(from.height), kReversesY[how.orientation],
                      from.row_stride * size);
  auto columns = nearest(from.width, how.scaled(from.width), kReversesX[how.orientation], size);
  if (how.transposes()) std::swap(rows, columns);
  for (int c = 0; c < from.channels; ++c) {
    const std::uint8_t* plane = from.data + c * from.plane_stride * size;
    for (const std::ptrdiff_t row : rows) {
      for (const std::ptrdiff_t column : columns) {
        for (std::ptrdiff_t i = 0; i < size; ++i) *to++ = plane[row + column + i];
      }
    }
  }
}

Array reshaped_mask(const Reshaping& how, const Array& mask) {
  Shape shape = mask.shape();
  if (shape.size() < 2) throw ArgumentError("a mask's last two axes are its height and width");
  if (mask.size_bytes() == 0) return mask;
  std::int64_t& height = shape[shape.size() - 2];
  std::int64_t& width = shape.back();
  const auto size = static_cast<std::ptrdiff_t>(size_of(mask.dtype()));
  const Pixels from = Pixels::dense(mask.as<const std::uint8_t>().data(),
                                    static_cast<int>(mask.size_bytes() / (size * height * width)),
                                    static_cast<int>(height), static_cast<int>(width));
  height = how.scaled(height);
  width = how.scaled(width);
  if (how.transposes()) std::swap(height, width);
  Array result(mask.dtype(), shape);
  gather(how, from, size, result.as<std::uint8_t>().data());
  return result;
}

Array reshaped_points(const Reshaping& how, const Array& points, bool boxes) {
  if (points.size_bytes() == 0) return points;
  const std::size_t columns = points.shape().empty() ? 0 : points.shape().back();
  if (boxes ? columns != 4 : columns < 2)
    throw ArgumentError("a box is x1, y1, x2, y2, and a keypoint starts with x, y");
  std::vector<double> values(points.size_bytes() / size_of(points.dtype()));
  convert_numbers(points.dtype(), points.data(), DType::kFloat64, values.data(), values.size());
  const auto move = [&](double& x, double& y) {
    x = (kReversesX[how.orientation] ? how.width - x : x) * how.scaled(how.width) / how.width;
    y = (kReversesY[how.orientation] ? how.height - y : y) * how.scaled(how.height) / how.height;
    if (!is_floating(points.dtype())) x = std::round(x), y = std::round(y);
    if (how.transposes()) std::swap(x, y);
  };
  for (std::size_t at = 0; at < values.size(); at += columns) {
    double* row = &values[at];
    move(row[0], row[1]);
    if (!boxes) continue;
    move(row[2], row[3]);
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
  const MutablePixels result =
      scratch.pixels(planes.channels, scaled(transposes() ? planes.width : planes.height),
                     scaled(transposes() ? planes.height : planes.width));
  gather(*this, planes, 1, result.data);
  return result;
}

Array Reshaping::apply(const Array& array, Role role) const {
  if (!changes() || role == Role::kNone || role == Role::kLabel) return array;
  return role == Role::kMask ? reshaped_mask(*this, array)
                             : reshaped_points(*this, array, role == Role::kBoxes);
}

}  // namespace headrace
