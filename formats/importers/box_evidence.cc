#include "formats/importers/box_evidence.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "base/numbers.h"

namespace headrace {
namespace {

using FourNumbers = std::array<double, 4>;

std::vector<FourNumbers> first_four_columns(const Array& boxes) {
  const Shape& shape = boxes.shape();
  if (shape.size() != 2 || shape[1] < 4) return {};
  const Array numbers = converted(boxes, DType::kFloat64);
  std::vector<FourNumbers> rows(shape[0]);
  for (std::int64_t row = 0; row < shape[0]; ++row)
    std::copy_n(&numbers.as<const double>()[row * shape[1]], 4, rows[row].begin());
  return rows;
}

bool is_inverted(const FourNumbers& box) { return box[2] < box[0] || box[3] < box[1]; }

bool is_about(double area, double product) {
  return std::abs(area - product) <= 1e-8 + 0.01 * std::abs(product);
}

}  // namespace

std::int64_t count_inverted_boxes(const Array& boxes) {
  return std::ranges::count_if(first_four_columns(boxes), is_inverted);
}

void BoxEvidence::observe(const Array& boxes, std::int64_t longer_side, const Array& areas) {
  constexpr double kSlack = 1.05;  // People do draw a little beyond the edge.
  const std::vector<FourNumbers> rows = first_four_columns(boxes);
  const bool has_areas = areas.shape() == Shape{std::ssize(rows)};
  const Array own_areas = has_areas ? converted(areas, DType::kFloat64) : Array();
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const auto [x, y, third, fourth] = rows[i];
    bool is_not_corners = is_inverted(rows[i]);
    // The longer side counts, since EXIF may exchange the two.
    bool is_not_xywh = longer_side > 0 && std::max(x + third, y + fourth) > longer_side * kSlack;
    if (has_areas) {
      const double area = own_areas.as<const double>()[i];
      const bool is_area_of_corners = is_about(area, (third - x) * (fourth - y));
      const bool is_area_of_xywh = is_about(area, third * fourth);
      is_not_corners |= is_area_of_xywh && !is_area_of_corners;
      is_not_xywh |= is_area_of_corners && !is_area_of_xywh && !is_not_corners;
    }
    ++boxes_;
    against_corners_ += is_not_corners ? 1 : 0;
    against_xywh_ += is_not_xywh ? 1 : 0;
    is_in_pixels_ |= std::ranges::max(rows[i]) > 1;
  }
}

std::optional<BoxFormat> BoxEvidence::format() const {
  // A format holds if the other has this many times as many boxes against it.
  constexpr int kMajority = 10;
  if (against_corners_ > kMajority * against_xywh_ && is_in_pixels_) return BoxFormat::kXywh;
  if (against_xywh_ > kMajority * against_corners_) return BoxFormat::kXyxy;
  if (boxes_ == 0) return BoxFormat::kXyxy;  // With no boxes at all, any format will do.
  return std::nullopt;
}

}  // namespace headrace
