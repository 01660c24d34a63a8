#include <algorithm>
#include <cmath>

#include "headrace/error.h"
#include "transforms/ops/table.h"

namespace headrace {
namespace {

using DrawRect = std::function<Rect(Size, Random&)>;

Action erase_pixels(const std::vector<double>& value, int count, const DrawRect& draw) {
  if (value.empty())
    throw ArgumentError("noise needs floating-point values; put it after ToTensor");
  if (std::ranges::any_of(value, [](double v) { return v < 0 || v > 255 || v != std::floor(v); }))
    throw ArgumentError("before ToTensor, 'value' is a level from 0 to 255; put it after ToTensor");
  return {[=](Canvas& image, Random& random) {
    for (int i = 0; i < count; ++i) {
      const Rect rect = draw({image.height(), image.width()}, random);
      if (rect.height == 0 || rect.width == 0) continue;
      const MutablePixels part = image.edit().crop(rect);
      for (int c = 0; c < part.channels; ++c) {
        for (int y = 0; y < part.height; ++y)
          std::fill_n(part.row(c, y), part.width,
                      static_cast<std::uint8_t>(value[c % value.size()]));
      }
    }
  }};
}

Action erase_values(FieldSpec& spec, const std::vector<double>& value, int count,
                    const DrawRect& draw) {
  Patch patch;
  for (std::size_t c = 0; c < patch.value.size(); ++c) {
    patch.value[c] = spec.offset[c] + (value.empty() ? 0 : value[c % value.size()]) / spec.scale[c];
    patch.deviation[c] = 1 / spec.scale[c];
  }
  spec.stage = Stage::kPatches;
  spec.patched = spec.needs_floats = true;
  return {[=, noisy = value.empty()](Canvas& image, Random& random) {
    for (int i = 0; i < count; ++i) {
      Patch& added = image.patches().emplace_back(patch);
      added.rect = draw({image.height(), image.width()}, random);
      if (noisy) added.noise = Random(random.bits());
    }
  }};
}

// Erases `count` rectangles, each of which may be empty.
Step erasing(ArgumentReader& arguments, int count, const DrawRect& draw) {
  if (arguments.is_text("value") && arguments.text("value") != "random")
    throw ArgumentError("'value' takes numbers, or 'random'");
  const auto value = arguments.is_text("value") ? std::vector<double>()
                                                : arguments.numbers("value", {1, 3}, {-1e6, 1e6});
  return {.plan =
              [=](FieldSpec& spec) {
                if (std::ssize(value) > spec.channels)
                  throw ArgumentError(
                      "'value' is a colour, but the images have one channel; give one value");
                return spec.dtype == DType::kUInt8 ? erase_pixels(value, count, draw)
                                                   : erase_values(spec, value, count, draw);
              },
          .latest = Stage::kPatches};
}

Step random_erasing(ArgumentReader& arguments) {
  const double p = arguments.probability();
  const Interval scale = arguments.interval("scale", {0, 1});
  const Interval ratio = arguments.interval("ratio", {1e-6, 1e6});
  const Interval log_ratio{std::log(ratio.least), std::log(ratio.most)};
  return erasing(arguments, 1, [=](Size image, Random& random) -> Rect {
    for (int attempts = random.uniform() < p ? 10 : 0; attempts > 0; --attempts) {
      const double area = static_cast<double>(image.height) * image.width * scale.draw(random);
      const double aspect = std::exp(log_ratio.draw(random));
      const Size size{rounded(std::sqrt(area * aspect)), rounded(std::sqrt(area / aspect))};
      if (size.height >= image.height || size.width >= image.width) continue;
      return {draw_up_to(random, image.height - size.height),
              draw_up_to(random, image.width - size.width), size.height, size.width};
    }
    return {};
  });
}

Step cutout(ArgumentReader& arguments) {
  const int half = arguments.integer("length", {2, kMaxSide}) / 2;
  return erasing(
      arguments, arguments.integer("n_holes", {0, 1000}),
      [=](Size image, Random& random) { return draw_around(image, {half, half}, random); });
}

constexpr OpEntry kEraseOps[] = {
    {"RandomErasing",
     random_erasing,
     {{{"p", "number", "0.5"},
       {"scale", "numbers", "0.02, 0.33"},
       {"ratio", "numbers", "0.3, 3.3"},
       {"value", "value", "0"}}},
     "Sets a random rectangle to `value`, with probability `p`. The value \"random\" is standard "
     "normal noise."},
    {"Cutout",
     cutout,
     {{{"length", "int"}, {"n_holes", "int", "1"}, {"value", "value", "0"}}},
     "Sets squares around random pixels to `value`, as DeVries and Taylor do: each reaches "
     "`length` / 2, rounded down, to all sides, and is cut off at the edges."},
};

}  // namespace

std::span<const OpEntry> erase_ops() { return kEraseOps; }

}  // namespace headrace
