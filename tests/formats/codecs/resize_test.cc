#include "formats/codecs/resize.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>

#include "reference_jpeg.h"
#include "support/simd_targets.h"
#include "support/support.h"

// tests/python/test_photographs.py compares with Pillow itself.

namespace headrace {
namespace {

double cubic(double x) {
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

double sinc(double x) {
  return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi);
}

double weight_at(Filter filter, double x) {
  if (filter == Filter::kLanczos) return x < 3 ? sinc(x) * sinc(x / 3) : 0;
  return filter == Filter::kBicubic ? cubic(x) : std::max(1 - x, 0.0);
}

// A plain model: resizes each line of `from` values, and returns the result transposed.
Bytes resize_lines(const Bytes& in, int from, int to, Filter filter) {
  const std::size_t lines = in.size() / from;
  const double scale = static_cast<double>(from) / to, stretch = std::max(scale, 1.0);
  const double support = stretch * std::array{1, 1, 2, 3}[static_cast<int>(filter)];
  Bytes out;
  double nearest = scale / 2;
  for (int i = 0; i < to; ++i, nearest += scale) {
    int first = static_cast<int>(nearest);
    std::vector<double> weights = {1};
    double total = 1;
    if (filter != Filter::kNearest) {
      const double center = (i + 0.5) * scale;
      first = std::max(static_cast<int>(center - support + 0.5), 0);
      weights.resize(std::min(static_cast<int>(center + support + 0.5), from) - first);
      total = 0;
      for (int at = first; double& weight : weights) {
        const double x = std::abs((at++ - center + 0.5) * (1 / stretch));
        total += weight = weight_at(filter, x);
      }
    }
    for (std::size_t line = 0; line < lines; ++line) {
      std::int64_t sum = 1 << 21;
      const std::uint8_t* value = &in[line * from + first];
      for (const double weight : weights) sum += *value++ * std::lround(weight / total * (1 << 22));
      out.push_back(std::clamp<std::int64_t>(sum >> 22, 0, 255));
    }
  }
  return out;
}

// The source is a copy of exactly the part that the resizer asks for, so that reading more shows.
Bytes resize(Resizer& resizer, const Bytes& plane, const Resizing& r) {
  const Rect needed = resizer.prepare(r);
  Bytes part = ReferenceImage{r.from_height, r.from_width, 1, plane}.crop(needed);
  part.resize(part.size() + kPixelSlack, 0xaa);
  part.shrink_to_fit();
  return interleaved(resizer.run(Pixels::dense(part.data(), 1, needed.height, needed.width)));
}

TEST(Resize, AnyPartAtAnyScaleIsThePlainModels) {
  std::mt19937 random(7);
  const auto draw = [&](int low, int high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  const auto side = [&] { return draw(1, std::array{5, 40, 90, 300}[draw(0, 3)]); };
  Resizer resizer;
  for (int i = 0; i < 300; ++i) {
    Resizing r{std::min(side(), 100), side(), side(), side(), static_cast<Filter>(i / 3 % 4)};
    if (i % 11 == 0) r.to_height = r.from_height;
    if (i % 13 == 0) r.to_width = r.from_width;
    const int top = i % 2 * draw(0, r.to_height - 1), left = i % 2 * draw(0, r.to_width - 1);
    r.wanted = {top, left, r.to_height - top, r.to_width - left};
    if (i % 4 == 1) r.wanted = {top, left, draw(1, r.wanted.height), draw(1, r.wanted.width)};
    Bytes plane(std::size_t{1} * r.from_height * r.from_width);
    for (std::uint8_t& value : plane) value = i % 5 == 0 ? random() % 2 * 255 : random();
    const Bytes across = resize_lines(plane, r.from_width, r.to_width, r.filter);
    const ReferenceImage expected{r.to_height, r.to_width, 1,
                                  resize_lines(across, r.from_height, r.to_height, r.filter)};
    on_every_simd_target([&] {
      ASSERT_TRUE(resize(resizer, plane, r) == expected.crop(r.wanted)) << fmt::format(
          "case {}: {}x{} to {}x{}", i, r.from_width, r.from_height, r.to_width, r.to_height);
    });
  }
}

TEST(Resize, GivesValuesThatPillowGave) {
  Resizer resizer;
  const Bytes line = {0, 255, 255, 0, 10, 200, 30};
  const auto to = [&](int width, Filter filter) {
    return resize(resizer, line, {1, 7, 1, width, filter, {0, 0, 1, width}});
  };
  EXPECT_EQ(to(3, Filter::kNearest), (Bytes{255, 0, 200}));
  EXPECT_EQ(to(3, Filter::kBilinear), (Bytes{164, 89, 99}));
  EXPECT_EQ(to(9, Filter::kBicubic), (Bytes{0, 173, 255, 210, 0, 0, 130, 159, 22}));
}

TEST(Resize, TreatsEachPlaneAloneEvenIfTheyAreOne) {
  Scratch scratch;
  MutablePixels source = scratch.pixels(3, 9, 9);
  for (int c = 0; c < 3; ++c) std::fill_n(source.row(c, 0), 81, 10 + c);
  Resizer resizer;
  resizer.prepare({9, 9, 2, 1, Filter::kBicubic, {0, 0, 2, 1}});
  EXPECT_EQ(interleaved(resizer.run(source)), (Bytes{10, 11, 12, 10, 11, 12}));
  source.plane_stride = 0;
  EXPECT_EQ(interleaved(resizer.run(source)), Bytes(6, 10));
}

}  // namespace
}  // namespace headrace
