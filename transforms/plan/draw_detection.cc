// The draws of the ops for detection and segmentation. Sizes and places are rounded down, so the
// last bit can decide a pixel, and the arithmetic keeps torchvision's order and precision.

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "base/assert.h"
#include "transforms/plan/draw.h"

namespace headrace {
namespace {

// Left, top, right and bottom.
using BoxEdges = std::array<double, 4>;

// torchvision draws overlaps until one can be met, which may be never. With its default options,
// the chance of needing this many is under 10^-60.
constexpr int kMaxOverlapDraws = 1000;

// Uniform in [0, 1), in float32's steps.
float draw_share(Random& random) { return static_cast<float>(random.bits() >> 40) * 0x1p-24F; }

float draw_factor(Interval interval, Random& random) {
  const float excess = draw_share(random) * static_cast<float>(interval.max - interval.min);
  return static_cast<float>(interval.min) + excess;
}

template <typename Factor>
int times(int length, Factor factor) {
  return static_cast<int>(std::min<Factor>(static_cast<Factor>(length) * factor, kUnbounded));
}

// torchvision fails where a side would vanish.
template <typename Factor>
Size scaled_size(Size image, Factor factor) {
  return {std::max(times(image.height, factor), 1), std::max(times(image.width, factor), 1)};
}

// The greatest intersection over union of `rect` with a box whose centre is inside it. None if
// there is no such box.
std::optional<double> best_overlap(const Rect& rect, std::span<const BoxEdges> boxes) {
  const double left = rect.left;
  const double top = rect.top;
  const double right = left + rect.width;
  const double bottom = top + rect.height;
  std::optional<double> best;
  for (const auto& [x1, y1, x2, y2] : boxes) {
    const double x = (x1 + x2) / 2;
    const double y = (y1 + y2) / 2;
    const bool is_inside = left < x && x < right && top < y && y < bottom;
    if (!is_inside) continue;
    const double width = std::max(std::min(x2, right) - std::max(x1, left), 0.0);
    const double height = std::max(std::min(y2, bottom) - std::max(y1, top), 0.0);
    const double both_areas = (x2 - x1) * (y2 - y1) + (right - left) * (bottom - top);
    const double overlap = width * height / (both_areas - width * height);
    best = std::max(best.value_or(0), overlap);
  }
  return best;
}

// One trial. None if the crop is empty, or its aspect is out of range.
std::optional<Rect> draw_candidate(const node::RandomIoUCrop& crop, Size image, Random& random) {
  const int width = times(image.width, draw_factor(crop.scale, random));
  const int height = times(image.height, draw_factor(crop.scale, random));
  if (width == 0 || height == 0) return std::nullopt;
  const double aspect = static_cast<double>(width) / height;
  if (aspect < crop.ratio.min || aspect > crop.ratio.max) return std::nullopt;
  const int left = times(image.width - width, draw_share(random));
  const int top = times(image.height - height, draw_share(random));
  return Rect{top, left, height, width};
}

void pad_up_to(Size size, edit::Pad padding, Draws& draws) {
  padding.right = std::max(size.width - draws.size().width, 0);
  padding.bottom = std::max(size.height - draws.size().height, 0);
  draws.pad(padding);
}

}  // namespace

void draw(const node::RandomIoUCrop& crop, Draws& draws) {
  HEADRACE_ASSERT(draws.find_boxes != nullptr);
  const std::vector<BoxEdges> boxes = draws.find_boxes(draws);
  Random& random = draws.random();
  for (int round = 0; round < kMaxOverlapDraws; ++round) {
    const double min_overlap = crop.min_overlaps[random.below(crop.min_overlaps.size())];
    if (min_overlap >= 1) return;
    for (int trial = 0; trial < crop.trials; ++trial) {
      const std::optional<Rect> rect = draw_candidate(crop, draws.size(), random);
      if (!rect) continue;
      const std::optional<double> overlap = best_overlap(*rect, boxes);
      if (!overlap || *overlap < min_overlap) continue;
      return draws.crop(*rect, /*zeroes_boxes_outside=*/true);
    }
  }
}

void draw(const node::RandomZoomOut& zoom, Draws& draws) {
  Random& random = draws.random();
  if (random.uniform() >= zoom.probability) return;
  const Size image = draws.size();
  const Size canvas = scaled_size(image, draw_factor(zoom.scale, random));
  const int spare_width = std::max(canvas.width - image.width, 0);
  const int spare_height = std::max(canvas.height - image.height, 0);
  edit::Pad padding = zoom.padding;
  padding.left = times(spare_width, draw_share(random));
  padding.top = times(spare_height, draw_share(random));
  padding.right = spare_width - padding.left;
  padding.bottom = spare_height - padding.top;
  draws.pad(padding);
}

void draw(const node::ScaleJitter& jitter, Draws& draws) {
  const Size image = draws.size();
  const double fitting = std::min(static_cast<double>(jitter.target.height) / image.height,
                                  static_cast<double>(jitter.target.width) / image.width);
  const float factor = static_cast<float>(fitting) * draw_factor(jitter.scale, draws.random());
  draws.resample(scaled_size(image, factor), jitter.filter);
}

void draw(const node::RandomShortestSize& resize, Draws& draws) {
  const Size image = draws.size();
  const double side = resize.short_sides[draws.random().below(resize.short_sides.size())];
  double factor = side / std::min(image.height, image.width);
  if (resize.max_side > 0) {
    const double longer = std::max(image.height, image.width);
    factor = std::min(factor, resize.max_side / longer);
  }
  draws.resample(scaled_size(image, factor), resize.filter);
}

// One draw places the crop along both axes, as in torchvision's reference script.
void draw(const node::FixedSizeCrop& crop, Draws& draws) {
  const Size image = draws.size();
  const Size kept{std::min(image.height, crop.size.height), std::min(image.width, crop.size.width)};
  if (kept != image) {
    const float share = draw_share(draws.random());
    const int top = times(image.height - kept.height, share);
    const int left = times(image.width - kept.width, share);
    draws.crop({top, left, kept.height, kept.width});
  }
  pad_up_to(crop.size, crop.padding, draws);
}

void draw(const node::PadIfSmaller& pad, Draws& draws) { pad_up_to(pad.size, pad.padding, draws); }

void draw(const node::EditAnnotations& change, Draws& draws) {
  std::visit([&](const auto& edit) { draws.add(edit); }, change.edit);
}

void draw(const node::SanitizeBoxes& filter, Draws& draws) {
  HEADRACE_ASSERT(filter.acts_in_place);
  draws.add(edit::SanitizeBoxes{filter.min_size, filter.min_area});
}

void draw(const node::SanitizeKeypoints& /*filter*/, Draws& draws) {
  draws.add(edit::SanitizeKeypoints());
}

}  // namespace headrace
