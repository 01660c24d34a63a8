#include <algorithm>
#include <cmath>
#include <numeric>

#include "headrace/error.h"
#include "transforms/ops/adjust.h"
#include "transforms/ops/table.h"

namespace headrace {
namespace {

Levels levels_of(const auto& level) {
  Levels levels;
  for (int i = 0; i < 256; ++i) levels[i] = static_cast<std::uint8_t>(level(i));
  return levels;
}

void map_levels(Canvas& image, const auto& level) {
  const Levels levels = levels_of(level);
  image.map({levels, levels, levels});
}

// Maps each channel by what `choose` makes of its pixels.
void map_channels(Canvas& image, Levels (*choose)(ByteSpan)) {
  const Pixels pixels = image.edit();
  Table table = {};
  for (int c = 0; c < pixels.channels; ++c)
    table[c] = choose({pixels.row(c, 0), static_cast<std::size_t>(pixels.plane_stride)});
  image.map(table);
}

std::array<std::int64_t, 256> histogram(ByteSpan plane) {
  // Neighbours are often equal, and each would wait for the other's count.
  std::uint32_t parts[4][256] = {};
  std::size_t i = 0;
  for (; i + 4 <= plane.size(); i += 4) {
    for (int k = 0; k < 4; ++k) ++parts[k][plane[i + k]];
  }
  for (; i < plane.size(); ++i) ++parts[0][plane[i]];
  std::array<std::int64_t, 256> counts = {};
  for (const auto& part : parts) std::ranges::transform(counts, part, counts.begin(), std::plus());
  return counts;
}

void adjust_hue(Canvas& image, double turn) {
  if (image.channels() == 3) kernels().turn_hue(image.edit(), static_cast<int>(turn * 255));
}

void make_grey(Canvas& image, int channels) {
  if (image.channels() == 1 && channels == 1) return;
  const Pixels from = image.edit();
  MutablePixels grey = image.spare(1, from.height, from.width);
  if (from.channels == 3) {
    kernels().to_grey(from, grey.data);
  } else {
    std::copy_n(from.data, from.plane_stride, grey.data);
  }
  grey.channels = channels;
  if (channels == 3) grey.plane_stride = 0;
  image.become(grey);
}

// From the middle on, and without the tails that together could not move a pixel by 0.05.
std::vector<std::int16_t> gaussian(int size, double sigma) {
  std::vector<double> weights(size / 2 + 1);
  for (std::size_t i = 0; i < weights.size(); ++i)
    weights[i] = std::exp(-0.5 * std::pow(static_cast<double>(i) / sigma, 2));
  double sum = 2 * std::accumulate(weights.begin(), weights.end(), 0.0) - 1;
  for (double spare = sum * 0.05 / 255; 2 * weights.back() < spare; weights.pop_back()) {
    spare -= 2 * weights.back();
    sum -= 2 * weights.back();
  }
  // Rounding the running sum keeps the total exact.
  std::vector<std::int16_t> units;
  double exact = -0.5;
  int given = 0;
  for (const double weight : weights) {
    exact += weight;
    units.push_back(static_cast<std::int16_t>(rounded(exact / sum * 32768) - given));
    given += units.back();
  }
  return units;
}

Step sometimes(ArgumentReader& arguments, std::function<void(Canvas&)> change) {
  return Step::on_pixels(
      [p = arguments.probability(), change = std::move(change)](Canvas& image, Random& random) {
        if (random.uniform() < p) change(image);
      });
}

template <void (*kChange)(Canvas&)>
Step random_change(ArgumentReader& arguments) {
  return sometimes(arguments, kChange);
}

Step random_solarize(ArgumentReader& arguments) {
  const double threshold = arguments.number("threshold", {0, 256});
  return sometimes(arguments, [=](Canvas& image) { solarize(image, threshold); });
}

Step random_posterize(ArgumentReader& arguments) {
  const int bits = arguments.integer("bits", {0, 8});
  return sometimes(arguments, [=](Canvas& image) { posterize(image, bits); });
}

Step random_sharpness(ArgumentReader& arguments) {
  const double factor = arguments.number("sharpness_factor", {0, 1e6});
  return sometimes(arguments, [=](Canvas& image) { adjust_sharpness(image, factor); });
}

Step random_grayscale(ArgumentReader& arguments) {
  return sometimes(arguments, [](Canvas& image) { make_grey(image, image.channels()); });
}

Step grayscale(ArgumentReader& arguments) {
  const int channels = arguments.integer("num_output_channels", {1, 3});
  if (channels == 2) throw ArgumentError("'num_output_channels' is 2; give 1 or 3");
  Step step = Step::simple(
      [=](FieldSpec& spec) {
        spec.require_pixels();
        spec.channels = channels;
      },
      [=](Canvas& image, Random&) { make_grey(image, channels); });
  step.is_random = false;
  return step;
}

Step color_jitter(ArgumentReader& arguments) {
  struct Change {
    void (*apply)(Canvas&, double);
    Interval amount;
  };
  std::array<Change, 4> changes = {};
  int count = 0;
  const auto read = [&](const char* name, void (*apply)(Canvas&, double),
                        ArgumentReader::Limits limits, double neutral) {
    const Interval amount = arguments.interval(name, limits, neutral);
    if (amount.least != neutral || amount.most != neutral) changes[count++] = {apply, amount};
  };
  read("brightness", adjust_brightness, {0, 1e6}, 1);
  read("contrast", adjust_contrast, {0, 1e6}, 1);
  read("saturation", adjust_saturation, {0, 1e6}, 1);
  read("hue", adjust_hue, {-0.5, 0.5}, 0);
  return Step::on_pixels([=](Canvas& image, Random& random) {
    auto left = changes;
    for (int last = count - 1; last >= 0; --last) {
      std::swap(left[draw_up_to(random, last)], left[last]);
      left[last].apply(image, left[last].amount.draw(random));
    }
  });
}

Step gaussian_blur(ArgumentReader& arguments) {
  const auto sides = arguments.numbers("kernel_size", {1, 2}, {1, 1023});
  const Size size{static_cast<int>(sides.back()), static_cast<int>(sides.front())};
  if ((size.height & size.width & 1) == 0) throw ArgumentError("'kernel_size' must be odd");
  const auto ends = arguments.numbers("sigma", {1, 2}, {1e-6, 1e6});
  const Interval sigmas =
      ends.size() == 1 ? Interval{ends[0], ends[0]} : arguments.interval("sigma", {1e-6, 1e6});
  return Step::on_pixels([=](Canvas& image, Random& random) {
    const double sigma = sigmas.draw(random);
    const std::vector<std::int16_t> down = gaussian(size.height, sigma);
    const std::vector<std::int16_t> across = gaussian(size.width, sigma);
    if (down.size() + across.size() == 2) return;
    const Size own{image.height(), image.width()};
    const Pixels from = image.with_margins(static_cast<int>(down.size()) - 1,
                                           static_cast<int>(across.size()) - 1, PadMode::kReflect);
    const MutablePixels to = image.spare(from.channels, own.height, own.width);
    kernels().blur(from, down, across, to);
    image.become(to);
  });
}

constexpr Parameter kHalfTheTime{"p", "number", "0.5"};

constexpr OpEntry kColourOps[] = {
    {"ColorJitter",
     color_jitter,
     {{{"brightness", "numbers", ""},
       {"contrast", "numbers", ""},
       {"saturation", "numbers", ""},
       {"hue", "numbers", ""}}},
     "Makes these changes in a random order. Each is a range of factors, or a distance from 1; "
     "`hue` is a range of turns within half a turn, or a distance from 0."},
    {"Grayscale",
     grayscale,
     {{{"num_output_channels", "int", "1"}}},
     "Converts to grey, as one channel or as three equal ones."},
    {"RandomGrayscale",
     random_grayscale,
     {{{"p", "number", "0.1"}}},
     "Converts to grey and keeps the number of channels, with probability `p`."},
    {"GaussianBlur",
     gaussian_blur,
     {{{"kernel_size", "ints"}, {"sigma", "numbers", "0.1, 2.0"}}},
     "Blurs with a deviation drawn from `sigma`. `kernel_size` is odd: a side, or (width, "
     "height)."},
    {"RandomSolarize",
     random_solarize,
     {{{"threshold", "number"}, kHalfTheTime}},
     "Inverts the levels from `threshold` up, on the 0..255 scale, with probability `p`."},
    {"RandomPosterize",
     random_posterize,
     {{{"bits", "int"}, kHalfTheTime}},
     "Keeps the highest `bits` of each level, with probability `p`."},
    {"RandomEqualize",
     random_change<equalize>,
     {{kHalfTheTime}},
     "Flattens each channel's histogram, with probability `p`."},
    {"RandomAutocontrast",
     random_change<autocontrast>,
     {{kHalfTheTime}},
     "Stretches each channel to the full range, with probability `p`."},
    {"RandomAdjustSharpness",
     random_sharpness,
     {{{"sharpness_factor", "number"}, kHalfTheTime}},
     "Blurs for a factor below 1 and sharpens above it, with probability `p`."},
    {"RandomInvert",
     random_change<invert>,
     {{kHalfTheTime}},
     "Inverts the levels, with probability `p`."},
};

}  // namespace

std::span<const OpEntry> colour_ops() { return kColourOps; }

void adjust_brightness(Canvas& image, double factor) {
  map_levels(image, [=](int level) { return blend(0, level, static_cast<float>(factor)); });
}

void adjust_contrast(Canvas& image, double factor) {
  const Pixels pixels = image.edit();
  const std::int64_t area = pixels.plane_stride;
  const std::uint8_t* grey = pixels.data;
  if (pixels.channels == 3) {
    std::uint8_t* made = image.spare(1, pixels.height, pixels.width).data;
    kernels().to_grey(pixels, made);
    grey = made;
  }
  const std::int64_t sum = kernels().sum({grey, static_cast<std::size_t>(area)});
  const auto mean = static_cast<int>((2 * sum + area) / (2 * area));
  map_levels(image, [=](int level) { return blend(mean, level, static_cast<float>(factor)); });
}

void adjust_saturation(Canvas& image, double factor) {
  if (image.channels() == 3) kernels().saturate(image.edit(), static_cast<float>(factor));
}

void adjust_sharpness(Canvas& image, double factor) {
  const Pixels from = image.edit();
  const MutablePixels to = image.spare(from.channels, from.height, from.width);
  kernels().sharpen(from, static_cast<float>(factor), to);
  image.become(to);
}

void posterize(Canvas& image, double bits) {
  map_levels(image, [mask = 0xff00 >> static_cast<int>(bits)](int level) { return level & mask; });
}

void solarize(Canvas& image, double threshold) {
  map_levels(image, [=](int level) { return level < threshold ? level : 255 - level; });
}

void brighten_dark_half(Canvas& image, int by) {
  map_levels(image, [=](int level) { return level < 128 ? std::min(level + by, 255) : level; });
}

void invert(Canvas& image) { solarize(image, 0); }

void autocontrast(Canvas& image) {
  map_channels(image, [](ByteSpan plane) {
    const auto ends = kernels().range(plane);
    if (ends[0] == ends[1]) return levels_of(std::identity());
    const double scale = 255.0 / (ends[1] - ends[0]);
    return levels_of([&](int level) {
      return std::clamp(static_cast<int>(level * scale - ends[0] * scale), 0, 255);
    });
  });
}

void equalize(Canvas& image) {
  map_channels(image, [](ByteSpan plane) {
    const auto counts = histogram(plane);
    int brightest = 255;
    while (counts[brightest] == 0) --brightest;
    const auto step = static_cast<int>((std::ssize(plane) - counts[brightest]) / 255);
    if (step == 0) return levels_of(std::identity());
    int darker = step / 2;
    return levels_of([&](int level) {
      return std::min(std::exchange(darker, darker + counts[level]) / step, 255);
    });
  });
}

}  // namespace headrace
