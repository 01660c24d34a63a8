// A box is clamped to the image's left edge. Then both are given a quarter turn, four times in all.
//
// At the left edge, each side of the box is a line y = slope × x + crossing, where `crossing` tells
// where it meets that edge. To move a side inwards is to change its crossing. The slopes stay, so
// the box stays a rectangle with the same angle.

#include "transforms/run/rotated_boxes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <numbers>
#include <utility>

namespace headrace {
namespace {

struct Line {
  double slope = 0;
  double crossing = 0;

  Line(Corner from, Corner to)
      : slope((to.y - from.y) / (to.x - from.x)), crossing(from.y - slope * from.x) {}

  // The crossing with which this line would go through `point`.
  [[nodiscard]] double crossing_through(Corner point) const { return point.y - slope * point.x; }

  [[nodiscard]] Corner at_x(double x) const { return {x, slope * x + crossing}; }
  [[nodiscard]] Corner at_y(double y) const { return {(y - crossing) / slope, y}; }

  [[nodiscard]] Corner meet(const Line& other) const {
    return at_x((other.crossing - crossing) / (slope - other.slope));
  }
};

// The sides of a box that starts with its leftmost corner.
struct Sides {
  Line upper_left;
  Line upper_right;
  Line lower_right;
  Line lower_left;

  explicit Sides(const BoxCorners& box)
      : upper_left(box[0], box[1]),
        upper_right(box[1], box[2]),
        lower_right(box[2], box[3]),
        lower_left(box[3], box[0]) {}

  [[nodiscard]] BoxCorners corners() const {
    return {upper_left.meet(lower_left), upper_right.meet(upper_left),
            lower_right.meet(upper_right), lower_left.meet(lower_right)};
  }
};

// Unlike std::clamp, it allows the limits to be out of order.
double limited(double value, double min, double max) { return std::min(std::max(value, min), max); }

bool are_close(double a, double b) { return std::abs(a - b) <= 1e-8 + 1e-5 * std::abs(b); }

// Of two corners that are about as far left, the upper one.
std::size_t leftmost_corner(const BoxCorners& box) {
  constexpr double kWeightOfX = 100;
  Corner reach;
  for (const Corner& corner : box) {
    reach.x = std::max(reach.x, std::abs(corner.x));
    reach.y = std::max(reach.y, std::abs(corner.y));
  }
  const auto rank = [&](Corner corner) {
    return kWeightOfX * corner.x / reach.x + corner.y / reach.y;
  };
  return std::ranges::min_element(box, {}, rank) - box.begin();
}

// Puts the leftmost corner on the left edge, and pulls the two far sides in until no other corner
// is outside the image.
void pull_inside(Sides& sides, Size image) {
  auto& [upper_left, upper_right, lower_right, lower_left] = sides;
  upper_left.crossing = (upper_left.crossing + lower_left.crossing) / 2;
  lower_left.crossing = upper_left.crossing;

  const double upper_limit =
      std::max({upper_right.crossing_through(upper_left.at_y(0)),
                upper_right.crossing_through(lower_right.at_y(0)),
                upper_right.crossing_through(upper_left.at_x(image.width)),
                upper_right.crossing_through(lower_right.at_x(image.width))});
  upper_right.crossing = std::min(upper_limit, upper_right.crossing);

  const double lower_limit = std::min({lower_right.crossing_through(lower_left.at_y(image.height)),
                                       lower_right.crossing_through(upper_right.at_y(image.height)),
                                       lower_right.crossing_through(upper_right.at_x(image.width)),
                                       lower_right.crossing_through(lower_left.at_x(image.width))});
  lower_right.crossing = std::max(lower_limit, lower_right.crossing);
}

// Both boxes start with the same corner, which is the leftmost of `box`. No side of the result lies
// beyond `original`.
BoxCorners clamp_to_left_edge(BoxCorners box, const BoxCorners& original, Size image,
                              BoxClamping clamping) {
  const bool is_level = are_close(box[0].y, box[1].y) || are_close(box[2].y, box[3].y);
  const bool is_outside = std::ranges::all_of(box, [](Corner corner) { return corner.x <= 0; });
  const bool has_no_height = are_close(box[0].y, box[3].y) || are_close(box[1].y, box[2].y);
  const bool has_no_width = is_level && are_close(box[0].x, box[1].x);
  if (is_outside || has_no_height || has_no_width) return {};
  if (is_level) {
    box[0].x = std::max(box[0].x, 0.0);
    box[3].x = std::max(box[3].x, 0.0);
    return box;
  }
  if (box[0].x >= 0) return box;

  Sides sides(box);
  auto& [upper_left, upper_right, lower_right, lower_left] = sides;
  // Along the left edge, the box reaches from `top` to `bottom`.
  const double top = limited(upper_right.crossing, upper_left.crossing, lower_right.crossing);
  const double bottom = limited(lower_right.crossing, upper_right.crossing, lower_left.crossing);
  upper_left.crossing = limited(top, 0, image.height);
  lower_left.crossing = limited(bottom, 0, image.height);
  if (clamping == BoxClamping::kHard) pull_inside(sides, image);

  const Sides outer(original);
  for (Line* side : {&upper_left, &lower_right}) {
    side->crossing = limited(side->crossing, outer.upper_left.crossing, outer.lower_right.crossing);
  }
  for (Line* side : {&upper_right, &lower_left}) {
    side->crossing = limited(side->crossing, outer.upper_right.crossing, outer.lower_left.crossing);
  }
  const BoxCorners clamped = sides.corners();
  const auto is_finite = [](Corner corner) { return std::isfinite(corner.x + corner.y); };
  return std::ranges::all_of(clamped, is_finite) ? clamped : box;
}

BoxCorners starting_at(BoxCorners box, std::size_t first) {
  std::ranges::rotate(box, box.begin() + first % box.size());
  return box;
}

// The top edge of the image becomes its left edge.
void turn_with_image(BoxCorners& box, Size image) {
  for (Corner& corner : box) corner = {corner.y, image.width - corner.x};
}

bool is_clockwise(const BoxCorners& box) {
  const Corner across{box[1].x - box[0].x, box[1].y - box[0].y};
  const Corner down{box[3].x - box[0].x, box[3].y - box[0].y};
  return across.x * down.y - across.y * down.x >= 0;
}

}  // namespace

BoxCorners rectangle_for(const BoxCorners& parallelogram) {
  constexpr double kRightAngle = std::numbers::pi / 2;
  const Corner first = parallelogram[0];
  const Corner centre{(first.x + parallelogram[2].x) / 2, (first.y + parallelogram[2].y) / 2};
  const double width = distance_of(first, parallelogram[1]);
  const double height = distance_of(first, parallelogram[3]);
  const double across = direction_of(first, parallelogram[1]);
  const double down = direction_of(first, parallelogram[3]);

  // The shorter side is split into a part along the longer side, and a part at a right angle to it.
  const double angle = across - down;
  const double along = angle > kRightAngle ? -std::cos(angle) : std::cos(angle);
  if (height > width) {
    return rectangle_at(centre, width * std::sin(angle), height + width * along,
                        down + kRightAngle);
  }
  return rectangle_at(centre, width + height * along, height * std::sin(angle), across);
}

BoxCorners clamp_rotated_box(BoxCorners box, Size image, BoxClamping clamping) {
  if (clamping == BoxClamping::kNone) return box;
  const bool is_reversed = !is_clockwise(box);
  if (is_reversed) std::swap(box[1], box[3]);

  BoxCorners original = box;
  for (int edge = 0; edge < 4; ++edge) {
    const std::size_t first = leftmost_corner(box);
    box =
        clamp_to_left_edge(starting_at(box, first), starting_at(original, first), image, clamping);
    box = starting_at(box, box.size() - first);
    turn_with_image(box, image);
    turn_with_image(original, image);
    std::swap(image.height, image.width);
  }
  if (is_reversed) std::swap(box[1], box[3]);
  return box;
}

}  // namespace headrace
