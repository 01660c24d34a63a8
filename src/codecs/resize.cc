#include "codecs/resize.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace headrace {
namespace {

constexpr int kWeightBits = 22;

double filter_at(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (filter == Filter::kBilinear) return std::max(1 - x, 0.0);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

// The weights of one direction.
struct Axis {
  int begin = 0, end = 0, taps = 0;
  std::vector<int> first, count, weights;

  void prepare(int from, int to, int offset, int size, Filter filter) {
    const double scale = static_cast<double>(static_cast<float>(from)) / to;
    first.resize(size);
    if (filter == Filter::kNearest || from == to) {
      taps = 1;
      count.assign(size, 1);
      weights.assign(size, 1 << kWeightBits);
      double position = scale * 0.5;
      for (int i = -offset; i < size; ++i, position += scale) {
        if (i >= 0) first[i] = std::min(static_cast<int>(position), from - 1);
      }
    } else {
      const double stretch = std::max(scale, 1.0);
      const double support = stretch * (filter == Filter::kBicubic ? 2 : 1);
      taps = static_cast<int>(std::ceil(support)) * 2 + 1;
      count.resize(size);
      weights.resize(std::size_t{1} * size * taps);
      std::vector<double> exact(taps);
      for (int i = 0; i < size; ++i) {
        const double center = (offset + i + 0.5) * scale;
        first[i] = std::max(static_cast<int>(center - support + 0.5), 0);
        count[i] = std::min(static_cast<int>(center + support + 0.5), from) - first[i];
        double sum = 0;
        for (int k = 0; k < count[i]; ++k) {
          sum += exact[k] = filter_at(filter, (first[i] + k - center + 0.5) * (1 / stretch));
        }
        for (int k = 0; k < count[i]; ++k) {
          const double weight = exact[k] / sum * (1 << kWeightBits);
          weights[std::size_t{1} * i * taps + k] =
              static_cast<int>(weight + (weight < 0 ? -0.5 : 0.5));
        }
      }
    }
    begin = first[0];
    end = first[size - 1] + count[size - 1];
  }

  [[nodiscard]] std::uint8_t apply(int i, const std::uint8_t* line, std::ptrdiff_t step) const {
    int sum = 1 << (kWeightBits - 1);
    for (int k = 0; k < count[i]; ++k) {
      sum += line[(first[i] - begin + k) * step] * weights[std::size_t{1} * i * taps + k];
    }
    return std::clamp(sum >> kWeightBits, 0, 255);
  }
};

Pixels pass(const Pixels& in, const Axis& axis, bool vertical, Scratch& scratch) {
  const int size = static_cast<int>(axis.first.size());
  const MutablePixels out =
      scratch.pixels(in.channels, vertical ? size : in.height, vertical ? in.width : size);
  for (int c = 0; c < out.channels; ++c) {
    for (int y = 0; y < out.height; ++y) {
      for (int x = 0; x < out.width; ++x) {
        out.row(c, y)[x] = vertical ? axis.apply(y, in.row(c, 0) + x, in.row_stride)
                                    : axis.apply(x, in.row(c, y), 1);
      }
    }
  }
  return out;
}

}  // namespace

class Resizer::Impl {
 public:
  Axis rows, columns;
  bool rows_first = false;
  Scratch between, out;
};

Resizer::Resizer() : impl_(std::make_unique<Impl>()) {}
Resizer::~Resizer() = default;

Rect Resizer::prepare(const Resizing& r) {
  Axis &rows = impl_->rows, &columns = impl_->columns;
  rows.prepare(r.from_height, r.to_height, r.wanted.top, r.wanted.height, r.filter);
  columns.prepare(r.from_width, r.to_width, r.wanted.left, r.wanted.width, r.filter);
  impl_->rows_first =
      r.from_height > std::int64_t{100} * r.from_width && r.to_height < r.from_height;
  return {rows.begin, columns.begin, rows.end - rows.begin, columns.end - columns.begin};
}

Pixels Resizer::run(const Pixels& source) {
  Impl& s = *impl_;
  const Pixels between = pass(source, s.rows_first ? s.rows : s.columns, s.rows_first, s.between);
  return pass(between, s.rows_first ? s.columns : s.rows, !s.rows_first, s.out);
}

}  // namespace headrace
