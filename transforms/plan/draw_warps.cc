// The draws of rotations, affine warps and perspectives. The last bit of a matrix can decide which
// pixel is the nearest, so the arithmetic keeps torchvision's and Pillow's order and precision.

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <optional>
#include <utility>

#include "transforms/plan/draw.h"

namespace headrace {
namespace {

using WarpMatrix = std::array<double, 8>;
using Corners = std::array<Point, 4>;

double radians(double degrees) { return degrees * (std::numbers::pi / 180); }

// torchvision draws in float32.
double draw_float(Interval interval, Random& random) {
  return static_cast<float>(interval.draw(random));
}

double draw_whole_shift(double max, Random& random) {
  return std::nearbyint(random.uniform(-max, max));
}

Point middle_of(Size image) { return {image.width * 0.5, image.height * 0.5}; }

// Pillow rounds a rotation's sine and cosine, so that those of right angles are exact.
double round_to_15_places(double value) { return std::nearbyint(value * 1e15) / 1e15; }

void add_warp(const WarpMatrix& matrix, Size size, const Interpolation& interpolation,
              Draws& draws) {
  draws.warp({{matrix, size.height, size.width, interpolation.filter, interpolation.fill},
              interpolation.mask_fill});
}

// The matrix that takes each of `from` to its point of `to`, by Gauss-Jordan elimination. None if
// three of the points are in a line.
std::optional<WarpMatrix> solve_projection(const Corners& from, const Corners& to) {
  std::array<std::array<double, 9>, 8> rows;
  for (std::size_t i = 0; i < 4; ++i) {
    const auto [x, y] = from[i];
    const auto [u, v] = to[i];
    rows[2 * i] = {x, y, 1, 0, 0, 0, -u * x, -u * y, u};
    rows[2 * i + 1] = {0, 0, 0, x, y, 1, -v * x, -v * y, v};
  }
  for (int k = 0; k < 8; ++k) {
    const auto magnitude = [k](const auto& row) { return std::abs(row[k]); };
    std::swap(rows[k], *std::ranges::max_element(rows.begin() + k, rows.end(), {}, magnitude));
    if (magnitude(rows[k]) < 1e-9) return std::nullopt;
    for (int i = 0; i < 8; ++i) {
      if (i == k) continue;
      const double factor = rows[i][k] / rows[k][k];
      for (int j = k; j < 9; ++j) rows[i][j] -= factor * rows[k][j];
    }
  }
  WarpMatrix matrix;
  for (int k = 0; k < 8; ++k) {
    matrix[k] = static_cast<float>(rows[k][8] / rows[k][k]);  // torchvision keeps float32.
  }
  return matrix;
}

}  // namespace

void draw(const node::RandomRotation& rotation, Draws& draws) {
  const double angle = draw_float(rotation.angle, draws.random());
  add_rotation({angle, rotation.expands, rotation.centre}, rotation.interpolation, draws);
}

void draw(const node::RandomAffine& affine, Draws& draws) {
  Random& random = draws.random();
  Affine drawn{.centre = affine.centre};
  drawn.angle = draw_float(affine.angle, random);
  drawn.shift.x = draw_whole_shift(affine.max_shift.x * draws.size().width, random);
  drawn.shift.y = draw_whole_shift(affine.max_shift.y * draws.size().height, random);
  drawn.scale = draw_float(affine.scale, random);
  drawn.shear.x = draw_float(affine.shear_x, random);
  drawn.shear.y = draw_float(affine.shear_y, random);
  add_affine(drawn, affine.interpolation, draws);
}

void draw(const node::RandomPerspective& perspective, Draws& draws) {
  Random& random = draws.random();
  if (random.uniform() >= perspective.probability) return;
  const Size image = draws.size();
  const auto move_inwards = [&](double edge, int side) {
    const int half_side = side / 2;
    const int distance = draw_up_to(random, static_cast<int>(perspective.distortion * half_side));
    return edge == 0 ? distance : edge - distance;
  };
  const double right = image.width - 1;
  const double bottom = image.height - 1;
  const Corners corners = {{{0, 0}, {right, 0}, {right, bottom}, {0, bottom}}};
  Corners moved = corners;
  for (Point& corner : moved) {
    corner.x = move_inwards(corner.x, image.width);
    corner.y = move_inwards(corner.y, image.height);
  }
  if (const auto matrix = solve_projection(moved, corners)) {
    add_warp(*matrix, image, perspective.interpolation, draws);
  }
}

void add_affine(const Affine& affine, const Interpolation& interpolation, Draws& draws) {
  const double angle = radians(affine.angle);
  const double shear_x = radians(affine.shear.x);
  const double shear_y = radians(affine.shear.y);
  const double cosine = std::cos(angle - shear_y);
  const double sine = std::sin(angle - shear_y);
  const double a = cosine / std::cos(shear_y);
  const double b = -cosine * std::tan(shear_x) / std::cos(shear_y) - std::sin(angle);
  const double c = sine / std::cos(shear_y);
  const double d = -sine * std::tan(shear_x) / std::cos(shear_y) + std::cos(angle);

  // The matrix goes from the result to the source, so it is the inverse of (a b; c d).
  WarpMatrix m = {d, -b, 0, -c, a};
  for (double& entry : m) entry /= affine.scale;
  const Point centre = affine.centre.value_or(middle_of(draws.size()));
  const Point origin{-centre.x - affine.shift.x, -centre.y - affine.shift.y};
  m[2] = m[0] * origin.x + m[1] * origin.y + centre.x;
  m[5] = m[3] * origin.x + m[4] * origin.y + centre.y;
  add_warp(m, draws.size(), interpolation, draws);
}

void add_rotation(const Rotation& rotation, const Interpolation& interpolation, Draws& draws) {
  const double angle = rotation.angle - 360 * std::floor(rotation.angle / 360);
  const double cosine = round_to_15_places(std::cos(-radians(angle)));
  const double sine = round_to_15_places(std::sin(-radians(angle)));
  Point shift;
  const auto source_of = [&](double x, double y) {
    return Point{cosine * x + sine * y + shift.x, -sine * x + cosine * y + shift.y};
  };
  const Point pivot = rotation.centre.value_or(middle_of(draws.size()));
  shift = source_of(-pivot.x, -pivot.y);
  shift = {shift.x + pivot.x, shift.y + pivot.y};

  Size size = draws.size();
  if (rotation.expands) {
    const double width = size.width;
    const double height = size.height;
    const Corners corners = {source_of(0, 0), source_of(width, 0), source_of(width, height),
                             source_of(0, height)};
    const auto extent = [&](double Point::* axis) {
      const auto [min, max] = std::ranges::minmax(corners, {}, axis);
      return static_cast<int>(std::ceil(max.*axis) - std::floor(min.*axis));
    };
    const bool is_transposed = cosine == 0 && !rotation.centre;
    if (is_transposed) {
      std::swap(size.height, size.width);
    } else {
      size = {extent(&Point::y), extent(&Point::x)};
    }
    shift = source_of(-(size.width - width) / 2, -(size.height - height) / 2);
  }
  add_warp({cosine, sine, shift.x, -sine, cosine, shift.y}, size, interpolation, draws);
}

}  // namespace headrace
