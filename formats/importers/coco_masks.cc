// A polygon is filled column by column. Each edge is a line of steps on the fine grid. Where it
// steps over the centre of a column of pixels, everything below changes between outside and inside.
// So the sorted crossings are the ends of the runs. The roundings here decide single pixels, and
// are those that COCO's masks are defined by.

#include "formats/importers/coco_masks.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iterator>
#include <utility>

namespace headrace {
namespace {

// The centre of pixel `i` lies between the grid's positions `last_before_centre(i)` and the next.
constexpr int last_before_centre(int i) { return kPolygonGridScale * i + kPolygonGridScale / 2; }

// The first of `size` pixels that last_before_centre() puts at or after `position`, or `size`.
int first_pixel_from(int position, int size) {
  const int distance = std::max(position - last_before_centre(0), 0);
  return std::min((distance + kPolygonGridScale - 1) / kPolygonGridScale, size);
}

// An edge as steps along its longer axis, from the end that is lower on that axis.
class GridEdge {
 public:
  GridEdge(int x0, int y0, int x1, int y1) : is_steep_(std::abs(y1 - y0) > std::abs(x1 - x0)) {
    if (is_steep_ ? y0 > y1 : x0 > x1) {
      std::swap(x0, x1);
      std::swap(y0, y1);
    }
    x_ = x0;
    y_ = y0;
    steps_ = is_steep_ ? y1 - y0 : x1 - x0;
    if (steps_ > 0) slope_ = static_cast<double>(is_steep_ ? x1 - x0 : y1 - y0) / steps_;
  }

  [[nodiscard]] int min_x() const { return std::min(x_at(0), x_at(steps_)); }
  [[nodiscard]] int max_x() const { return std::max(x_at(0), x_at(steps_)); }

  // The lower y of the step between `x` and `x + 1`. Requires min_x() <= x < max_x().
  [[nodiscard]] int y_of_step_after(int x) const {
    if (!is_steep_) return std::min(across(y_, x - x_), across(y_, x - x_ + 1));
    const bool starts_left = x_at(0) <= x;
    int before = 0;
    int after = steps_;
    while (after - before > 1) {
      const int middle = before + (after - before) / 2;
      if ((x_at(middle) <= x) == starts_left) {
        before = middle;
      } else {
        after = middle;
      }
    }
    return y_ + before;
  }

 private:
  // The position on the shorter axis.
  [[nodiscard]] int across(int start, int step) const {
    return static_cast<int>(start + slope_ * step + 0.5);
  }
  [[nodiscard]] int x_at(int step) const { return is_steep_ ? across(x_, step) : x_ + step; }

  bool is_steep_;
  int x_ = 0;
  int y_ = 0;
  int steps_ = 0;
  double slope_ = 0;
};

// Each of `changes` is a position from which on the pixels are the opposite of those before.
std::vector<PixelRun> runs_between(std::vector<std::uint32_t> changes, std::uint32_t area) {
  std::ranges::sort(changes);
  if (changes.size() % 2 == 1) changes.push_back(area);
  std::vector<PixelRun> runs;
  for (std::size_t i = 0; i < changes.size(); i += 2)
    append_run(runs, {changes[i], changes[i + 1]});
  return runs;
}

}  // namespace

std::optional<std::int32_t> to_polygon_grid(double coordinate) {
  constexpr double kMaxCoordinate = 1e8;  // The distance of two such points fits in an int.
  if (std::isnan(coordinate) || std::abs(coordinate) > kMaxCoordinate) return std::nullopt;
  return static_cast<std::int32_t>(kPolygonGridScale * coordinate + 0.5);
}

std::vector<PixelRun> runs_of_polygon(std::span<const std::int32_t> points, int height, int width) {
  std::vector<std::uint32_t> crossings;
  const std::size_t vertices = points.size() / 2;
  for (std::size_t from = 0; from < vertices; ++from) {
    const std::size_t to = (from + 1) % vertices;
    const GridEdge edge(points[2 * from], points[2 * from + 1], points[2 * to], points[2 * to + 1]);
    const int end = first_pixel_from(edge.max_x(), width);
    for (int column = first_pixel_from(edge.min_x(), width); column < end; ++column) {
      const int row = first_pixel_from(edge.y_of_step_after(last_before_centre(column)), height);
      crossings.push_back(column * height + row);
    }
  }
  return runs_between(std::move(crossings), height * width);
}

std::optional<std::vector<PixelRun>> runs_of_counts(std::span<const std::int32_t> counts,
                                                    int height, int width) {
  const std::int64_t area = std::int64_t{height} * width;
  std::vector<PixelRun> runs;
  std::int64_t begin = 0;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    const std::int64_t end = begin + counts[i];
    if (end < begin || end > area) return std::nullopt;
    if (i % 2 == 1)
      append_run(runs, {static_cast<std::uint32_t>(begin), static_cast<std::uint32_t>(end)});
    begin = end;
  }
  if (begin != area) return std::nullopt;
  return runs;
}

// Each character from '0' on holds five bits of a signed number, the lowest first, and a sixth that
// says that more follow. From the fourth on, a number is the change from the count two before it.
std::optional<std::vector<std::int32_t>> counts_of_text(std::string_view text) {
  constexpr int kDigitBits = 5;
  constexpr int kContinues = 1 << kDigitBits;
  std::vector<std::int32_t> counts;
  std::int64_t number = 0;
  int bits = 0;
  for (const char character : text) {
    const int digit = character - '0';
    if (digit < 0 || digit >= 2 * kContinues || bits > 32) return std::nullopt;
    number += std::int64_t{digit % kContinues} << bits;
    bits += kDigitBits;
    if (digit >= kContinues) continue;

    const bool is_negative = (number >> (bits - 1)) != 0;
    if (is_negative) number -= std::int64_t{1} << bits;
    if (counts.size() >= 3) number += counts[counts.size() - 2];
    if (number < 0 || number > kMaxPixels) return std::nullopt;
    counts.push_back(static_cast<std::int32_t>(number));
    number = 0;
    bits = 0;
  }
  if (bits != 0) return std::nullopt;
  return counts;
}

std::vector<PixelRun> united(std::vector<PixelRun> runs) {
  std::ranges::sort(runs, {}, &PixelRun::begin);
  std::vector<PixelRun> result;
  for (const PixelRun& run : runs) append_run(result, run);
  return result;
}

// A row changes wherever a pixel differs from its left neighbour. That neighbour comes `height`
// positions earlier, so those pixels are the difference between the runs and a shifted copy of
// them. A column past the last is all background, and ends every row's runs.
std::vector<PixelRun> to_row_major(std::span<const PixelRun> runs, int height, int width) {
  const auto column_size = static_cast<std::uint32_t>(height);
  std::vector<std::uint32_t> ends;
  std::vector<std::uint32_t> shifted_ends;
  for (const PixelRun& run : runs) {
    ends.insert(ends.end(), {run.begin, run.end});
    shifted_ends.insert(shifted_ends.end(), {run.begin + column_size, run.end + column_size});
  }
  std::vector<std::uint32_t> differences;
  std::ranges::set_symmetric_difference(ends, shifted_ends, std::back_inserter(differences));

  std::vector<std::uint32_t> changes;
  for (std::size_t i = 0; i < differences.size(); i += 2) {
    for (std::uint32_t at = differences[i]; at < differences[i + 1]; ++at)
      changes.push_back(at % column_size * width + at / column_size);
  }
  return runs_between(std::move(changes), height * width);
}

}  // namespace headrace
