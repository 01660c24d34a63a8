#include <algorithm>
#include <cmath>
#include <numbers>

#include "headrace/error.h"
#include "transforms/ops/adjust.h"
#include "transforms/ops/table.h"

namespace headrace {
namespace {

constexpr ArgumentReader::Limits kAnyNumber{-1e6, 1e6};

double radians(double degrees) { return degrees * (std::numbers::pi / 180); }

// torchvision draws in float32, and a last bit can decide which pixel is the nearest.
double draw_float(Interval interval, Random& random) {
  return static_cast<float>(interval.draw(random));
}

Point middle_of(const Canvas& image) { return {image.width() * 0.5, image.height() * 0.5}; }

std::optional<Point> read_centre(ArgumentReader& arguments) {
  const auto centre = arguments.numbers("center", {2}, kAnyNumber);
  return centre.empty() ? std::nullopt : std::optional(Point{centre[0], centre[1]});
}

Step warping(const Sampler& sampler, bool expands, Action::OnCanvas apply) {
  return Step::simple(
      [=](FieldSpec& spec) {
        spec.require_pixels();
        check_fill(spec, sampler.fill);
        if (expands)
          spec.height = spec.width = {std::min(spec.height.least, spec.width.least), kUnbounded};
      },
      std::move(apply));
}

Step random_rotation(ArgumentReader& arguments) {
  const Interval degrees = arguments.interval("degrees", kAnyNumber, 0);
  const Sampler sampler{arguments.filter(), arguments.fill()};
  const bool expand = arguments.flag("expand");
  const auto centre = read_centre(arguments);
  return warping(sampler, expand, [=](Canvas& image, Random& random) {
    rotate(image, draw_float(degrees, random), sampler, expand, centre);
  });
}

Step random_affine(ArgumentReader& arguments) {
  const Interval degrees = arguments.interval("degrees", kAnyNumber, 0);
  auto translate = arguments.numbers("translate", {2}, {0, 1});
  translate.resize(2);
  const Interval scale = arguments.numbers("scale", {2}, kAnyNumber).empty()
                             ? Interval{1, 1}
                             : arguments.interval("scale", {1e-6, 1e6});
  auto shear = arguments.numbers("shear", {1, 2, 4}, kAnyNumber);
  if (shear.size() == 1) shear = {-shear[0], shear[0]};
  shear.resize(4);
  if (shear[0] > shear[1] || shear[2] > shear[3])
    throw ArgumentError("'shear' starts above its end; give the lesser value first");
  const Sampler sampler{arguments.filter(), arguments.fill()};
  const auto centre = read_centre(arguments);
  return warping(sampler, false, [=](Canvas& image, Random& random) {
    const auto shift = [&](double most) { return std::nearbyint(random.uniform(-most, most)); };
    affine(image,
           {draw_float(degrees, random),
            {shift(translate[0] * image.width()), shift(translate[1] * image.height())},
            draw_float(scale, random),
            {draw_float({shear[0], shear[1]}, random), draw_float({shear[2], shear[3]}, random)},
            centre},
           sampler);
  });
}

// The matrix that takes each of `from` to its point of `to`, by Gauss-Jordan elimination. None if
// three of them are in a line.
std::optional<std::array<double, 8>> projection(const std::array<Point, 4>& from,
                                                const std::array<Point, 4>& to) {
  std::array<std::array<double, 9>, 8> rows;
  for (std::size_t i = 0; i < 4; ++i) {
    const auto [x, y] = from[i];
    const auto [u, v] = to[i];
    rows[2 * i] = {x, y, 1, 0, 0, 0, -u * x, -u * y, u};
    rows[2 * i + 1] = {0, 0, 0, x, y, 1, -v * x, -v * y, v};
  }
  for (int k = 0; k < 8; ++k) {
    std::swap(rows[k],
              *std::ranges::max_element(rows.begin() + k, rows.end(), {},
                                        [&](const auto& row) { return std::abs(row[k]); }));
    if (std::abs(rows[k][k]) < 1e-9) return std::nullopt;
    for (int i = 0; i < 8; ++i) {
      const double times = rows[i][k] / rows[k][k];
      for (int j = k; j < 9 && i != k; ++j) rows[i][j] -= times * rows[k][j];
    }
  }
  std::array<double, 8> matrix;
  // torchvision keeps them as float32.
  for (int k = 0; k < 8; ++k) matrix[k] = static_cast<float>(rows[k][8] / rows[k][k]);
  return matrix;
}

Step random_perspective(ArgumentReader& arguments) {
  const double distortion = arguments.number("distortion_scale", {0, 1});
  const double p = arguments.probability();
  const Sampler sampler{arguments.filter(), arguments.fill()};
  return warping(sampler, false, [=](Canvas& image, Random& random) {
    if (random.uniform() >= p) return;
    const double right = image.width() - 1;
    const double bottom = image.height() - 1;
    const std::array<Point, 4> corners = {{{0, 0}, {right, 0}, {right, bottom}, {0, bottom}}};
    const auto inwards = [&](double edge, int side) {
      const int by = draw_up_to(random, static_cast<int>(distortion * (side >> 1)));
      return edge == 0 ? by : edge - by;
    };
    auto moved = corners;
    for (Point& point : moved)
      point = {inwards(point.x, image.width()), inwards(point.y, image.height())};
    if (const auto matrix = projection(moved, corners))
      image.warp({*matrix, image.height(), image.width(), sampler.filter, sampler.fill});
  });
}

constexpr OpEntry kWarpOps[] = {
    {"RandomRotation",
     random_rotation,
     {{{"degrees", "numbers"},
       {"interpolation", "filter", "nearest"},
       {"expand", "flag", "0"},
       {"center", "numbers", ""},
       {"fill", "ints", "0"}}},
     "Turns counter-clockwise about `center`, (x, y). `degrees` is a range, or a distance from 0. "
     "With `expand`, the image grows to hold all of it."},
    {"RandomAffine",
     random_affine,
     {{{"degrees", "numbers"},
       {"translate", "numbers", ""},
       {"scale", "numbers", ""},
       {"shear", "numbers", ""},
       {"interpolation", "filter", "nearest"},
       {"fill", "ints", "0"},
       {"center", "numbers", ""}}},
     "Turns clockwise, shifts by up to `translate` of (width, height), scales within a range, and "
     "shears by a range of degrees along x, or by two ranges along x and y."},
    {"RandomPerspective",
     random_perspective,
     {{{"distortion_scale", "number", "0.5"},
       {"p", "number", "0.5"},
       {"interpolation", "filter", "bilinear"},
       {"fill", "ints", "0"}}},
     "Moves each corner up to `distortion_scale` of the way to the middle, with probability `p`."},
};

}  // namespace

std::span<const OpEntry> warp_ops() { return kWarpOps; }

// The operations are in torchvision's order: a last bit can decide which pixel is the nearest.
void affine(Canvas& image, const Affine& affine, const Sampler& sampler) {
  const double turn = radians(affine.angle);
  const double shear_x = radians(affine.shear.x);
  const double shear_y = radians(affine.shear.y);
  const double cosine = std::cos(turn - shear_y);
  const double sine = std::sin(turn - shear_y);
  const double a = cosine / std::cos(shear_y);
  const double b = -cosine * std::tan(shear_x) / std::cos(shear_y) - std::sin(turn);
  const double c = sine / std::cos(shear_y);
  const double d = -sine * std::tan(shear_x) / std::cos(shear_y) + std::cos(turn);
  std::array<double, 8> m = {d, -b, 0, -c, a};
  for (double& entry : m) entry /= affine.scale;
  const Point centre = affine.centre.value_or(middle_of(image));
  const Point origin{-centre.x - affine.translate.x, -centre.y - affine.translate.y};
  m[2] = m[0] * origin.x + m[1] * origin.y + centre.x;
  m[5] = m[3] * origin.x + m[4] * origin.y + centre.y;
  image.warp({m, image.height(), image.width(), sampler.filter, sampler.fill});
}

// And here in Pillow's.
void rotate(Canvas& image, double angle, const Sampler& sampler, bool expand,
            std::optional<Point> centre) {
  angle -= 360 * std::floor(angle / 360);
  const auto tidy = [](double value) { return std::nearbyint(value * 1e15) / 1e15; };
  const double cosine = tidy(std::cos(-radians(angle)));
  const double sine = tidy(std::sin(-radians(angle)));
  Point shift;
  const auto source_of = [&](double x, double y) {
    return Point{cosine * x + sine * y + shift.x, -sine * x + cosine * y + shift.y};
  };
  const Point pivot = centre.value_or(middle_of(image));
  shift = source_of(-pivot.x, -pivot.y);
  shift = {shift.x + pivot.x, shift.y + pivot.y};
  Size size{image.height(), image.width()};
  if (expand) {
    const double w = image.width();
    const double h = image.height();
    const Point corners[] = {source_of(0, 0), source_of(w, 0), source_of(w, h), source_of(0, h)};
    const auto span = [&](double Point::* axis) {
      const auto [least, most] = std::ranges::minmax(corners, {}, axis);
      return static_cast<int>(std::ceil(most.*axis) - std::floor(least.*axis));
    };
    size = cosine == 0 && !centre ? Size{size.width, size.height}
                                  : Size{span(&Point::y), span(&Point::x)};
    shift = source_of(-(size.width - w) / 2, -(size.height - h) / 2);
  }
  image.warp({{cosine, sine, shift.x, -sine, cosine, shift.y},
              size.height,
              size.width,
              sampler.filter,
              sampler.fill});
}

}  // namespace headrace
