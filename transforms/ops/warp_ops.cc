#include <optional>
#include <vector>

#include "headrace/error.h"
#include "transforms/ops/arguments.h"
#include "transforms/ops/table.h"

namespace headrace {
namespace {

constexpr Interval kAnyNumber{-1e6, 1e6};

std::optional<Point> read_point(const ArgumentReader& arguments, const char* name,
                                Interval limits) {
  if (!arguments.has(name)) return std::nullopt;
  const std::vector<double> point = arguments.numbers(name, {2}, limits);
  return Point{point[0], point[1]};
}

Node::Kind parse_random_rotation(const ArgumentReader& arguments) {
  return node::RandomRotation{.angle = arguments.interval_around(0, "degrees", kAnyNumber),
                              .expands = arguments.flag("expand"),
                              .centre = read_point(arguments, "center", kAnyNumber),
                              .interpolation = arguments.interpolation()};
}

Node::Kind parse_random_affine(const ArgumentReader& arguments) {
  node::RandomAffine affine{
      .angle = arguments.interval_around(0, "degrees", kAnyNumber),
      .max_shift = read_point(arguments, "translate", {0, 1}).value_or(Point()),
      .scale = {1, 1},
      .centre = read_point(arguments, "center", kAnyNumber),
      .interpolation = arguments.interpolation()};
  if (arguments.has("scale")) affine.scale = arguments.interval("scale", {1e-6, 1e6});

  const std::vector<double> shear = arguments.numbers("shear", {1, 2, 4}, kAnyNumber);
  if (shear.size() == 1) affine.shear_x = {-shear[0], shear[0]};
  if (shear.size() >= 2) affine.shear_x = {shear[0], shear[1]};
  if (shear.size() == 4) affine.shear_y = {shear[2], shear[3]};
  if (affine.shear_x.min > affine.shear_x.max || affine.shear_y.min > affine.shear_y.max) {
    throw ArgumentError("'shear' starts above its end; give the lesser value first");
  }
  return affine;
}

Node::Kind parse_random_perspective(const ArgumentReader& arguments) {
  return node::RandomPerspective{.distortion = arguments.number("distortion_scale", {0, 1}),
                                 .probability = arguments.probability(),
                                 .interpolation = arguments.interpolation()};
}

constexpr OpEntry kWarpOps[] = {
    {"RandomRotation",
     parse_random_rotation,
     {{{"degrees", "numbers"},
       {"interpolation", "filter", "nearest"},
       {"expand", "flag", "0"},
       {"center", "numbers", ""},
       {"fill", "ints", "0"},
       kMaskFill}},
     "Turns counter-clockwise about `center`, (x, y). `degrees` is a range, or a distance from 0. "
     "With `expand`, the image grows to hold all of it."},
    {"RandomAffine",
     parse_random_affine,
     {{{"degrees", "numbers"},
       {"translate", "numbers", ""},
       {"scale", "numbers", ""},
       {"shear", "numbers", ""},
       {"interpolation", "filter", "nearest"},
       {"fill", "ints", "0"},
       {"center", "numbers", ""},
       kMaskFill}},
     "Turns clockwise, shifts by up to `translate` of (width, height), scales within a range, and "
     "shears by a range of degrees along x, or by two ranges along x and y."},
    {"RandomPerspective",
     parse_random_perspective,
     {{{"distortion_scale", "number", "0.5"},
       {"p", "number", "0.5"},
       {"interpolation", "filter", "bilinear"},
       {"fill", "ints", "0"},
       kMaskFill}},
     "Moves each corner up to `distortion_scale` of the way to the middle, with probability `p`."},
};

}  // namespace

std::span<const OpEntry> warp_ops() { return kWarpOps; }

}  // namespace headrace
