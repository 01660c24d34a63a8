// The draws of the ops that change colours and leave the geometry alone, erasing among them.

#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>
#include <variant>

#include "transforms/plan/draw.h"

namespace headrace {
namespace {

// As in torchvision: ten tries at a rectangle that fits, and then an empty one.
Rect draw_erased(const node::Erase::ByArea& shape, Size image, Random& random) {
  if (random.uniform() >= shape.probability) return {};
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = static_cast<double>(image.height) * image.width * shape.scale.draw(random);
    const double aspect = std::exp(shape.log_ratio.draw(random));
    const int height = round_half_even(std::sqrt(area * aspect));
    const int width = round_half_even(std::sqrt(area / aspect));
    const bool fits = height < image.height && width < image.width;
    if (fits) return draw_place(image, {height, width}, random);
  }
  return {};
}

Rect draw_erased(const node::Erase::AroundPixel& shape, Size image, Random& random) {
  return draw_around_pixel(image, {shape.reach, shape.reach}, random);
}

}  // namespace

void draw(const node::RandomAdjust& adjust, Draws& draws) {
  if (draws.random().uniform() < adjust.probability) draws.add(adjust.adjustment);
}

void draw(const node::Grayscale& grey, Draws& draws) {
  draws.add(edit::Adjust{edit::Adjust::kGrey, static_cast<double>(grey.channels)});
}

// A Fisher-Yates shuffle gives the order.
void draw(const node::ColorJitter& jitter, Draws& draws) {
  auto parts = jitter.parts;
  for (int last = jitter.part_count - 1; last >= 0; --last) {
    std::swap(parts[draw_up_to(draws.random(), last)], parts[last]);
    draws.add(edit::Adjust{parts[last].kind, parts[last].amount.draw(draws.random())});
  }
}

void draw(const node::PhotometricDistort& distort, Draws& draws) {
  Random& random = draws.random();
  const auto by_chance = [&](edit::Adjust::Kind kind,
                             Interval amount) -> std::optional<edit::Adjust> {
    if (random.uniform() >= distort.probability) return std::nullopt;
    return edit::Adjust{kind, amount.draw(random)};
  };
  const auto brightness = by_chance(edit::Adjust::kBrightness, distort.brightness);
  const auto contrast = by_chance(edit::Adjust::kContrast, distort.contrast);
  const auto saturation = by_chance(edit::Adjust::kSaturation, distort.saturation);
  const auto hue = by_chance(edit::Adjust::kHue, distort.hue);
  const bool contrast_is_early = random.uniform() < 0.5;
  if (brightness) draws.add(*brightness);
  if (contrast && contrast_is_early) draws.add(*contrast);
  if (saturation) draws.add(*saturation);
  if (hue) draws.add(*hue);
  if (contrast && !contrast_is_early) draws.add(*contrast);

  if (random.uniform() >= distort.probability) return;
  edit::PermuteChannels permutation;
  for (int last = 2; last > 0; --last) {
    std::swap(permutation.sources[draw_up_to(random, last)], permutation.sources[last]);
  }
  draws.add(permutation);
}

void draw(const node::GaussianBlur& blur, Draws& draws) {
  draws.add(edit::Blur{blur.kernel, blur.sigma.draw(draws.random())});
}

void draw(const node::Erase& erase, Draws& draws) {
  for (int i = 0; i < erase.count; ++i) {
    const Rect rect = std::visit(
        [&](const auto& shape) { return draw_erased(shape, draws.size(), draws.random()); },
        erase.shape);
    const bool is_empty = rect.height == 0 || rect.width == 0;
    if (erase.patch) {
      edit::Patch patch = *erase.patch;
      patch.rect = rect;
      if (erase.value.empty()) patch.noise = Random(draws.random().bits());
      if (!is_empty) draws.add(patch);
    } else if (!is_empty) {
      edit::Fill fill{rect};
      for (std::size_t c = 0; c < fill.colour.size(); ++c) {
        fill.colour[c] = static_cast<std::uint8_t>(erase.value[c % erase.value.size()]);
      }
      draws.add(fill);
    }
  }
}

}  // namespace headrace
