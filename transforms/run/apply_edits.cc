#include "transforms/run/apply_edits.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <variant>
#include <vector>

namespace headrace {
namespace {

// Calls `new_level` for each level, in rising order.
Levels levels_of(const auto& new_level) {
  Levels levels;
  for (int level = 0; level < 256; ++level) {
    levels[level] = static_cast<std::uint8_t>(new_level(level));
  }
  return levels;
}

void map_levels(LazyImage& image, const auto& new_level) {
  const Levels levels = levels_of(new_level);
  image.map({levels, levels, levels});
}

// Maps each channel by the levels that `levels_for` makes of its pixels.
void map_each_channel(LazyImage& image, Levels (*levels_for)(ByteSpan)) {
  const Pixels pixels = image.pixels();
  Table table = {};
  for (int c = 0; c < pixels.channels; ++c) {
    table[c] = levels_for({pixels.row(c, 0), static_cast<std::size_t>(pixels.plane_stride)});
  }
  image.map(table);
}

std::array<std::int64_t, 256> histogram(ByteSpan plane) {
  // Neighbours are often equal, and with one table each would wait for the other's count.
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

Levels stretched_levels(ByteSpan plane) {
  const auto [min, max] = kernels().range(plane);
  if (min == max) return levels_of(std::identity());
  const double scale = 255.0 / (max - min);
  const double offset = min * scale;
  return levels_of(
      [&](int level) { return std::clamp(static_cast<int>(level * scale - offset), 0, 255); });
}

Levels equalized_levels(ByteSpan plane) {
  const auto counts = histogram(plane);
  int brightest = 255;
  while (counts[brightest] == 0) --brightest;
  const auto step = static_cast<int>((std::ssize(plane) - counts[brightest]) / 255);
  if (step == 0) return levels_of(std::identity());
  int darker = step / 2;  // With the half that rounds the quotient.
  return levels_of([&](int level) {
    const int equalized = std::min(darker / step, 255);
    darker += static_cast<int>(counts[level]);
    return equalized;
  });
}

int mean_grey_level(LazyImage& image) {
  const Pixels pixels = image.pixels();
  const std::int64_t area = pixels.plane_stride;
  const std::uint8_t* grey = pixels.data;
  if (pixels.channels == 3) {
    std::uint8_t* converted = image.spare(1, image.size()).data;
    kernels().to_grey(pixels, converted);
    grey = converted;
  }
  const std::int64_t sum = kernels().sum({grey, static_cast<std::size_t>(area)});
  return static_cast<int>((2 * sum + area) / (2 * area));
}

void blend_with_level(LazyImage& image, int other, float factor) {
  map_levels(image, [=](int level) { return blend(other, level, factor); });
}

void sharpen(LazyImage& image, float factor) {
  const Pixels from = image.pixels();
  const MutablePixels to = image.spare(from.channels, image.size());
  kernels().sharpen(from, factor, to);
  image.replace_with(to);
}

void make_grey(LazyImage& image, int channels) {
  if (image.channels() == 1 && channels == 1) return;
  const Pixels from = image.pixels();
  MutablePixels grey = image.spare(1, image.size());
  if (from.channels == 3) {
    kernels().to_grey(from, grey.data);
  } else {
    std::copy_n(from.data, from.plane_stride, grey.data);
  }
  grey.channels = channels;
  if (channels == 3) grey.plane_stride = 0;  // All three are the one plane.
  image.replace_with(grey);
}

// Half of a Gaussian kernel, from its middle on, in units of 2^-15. It leaves out the tails that
// together could not move a pixel by 0.05.
std::vector<std::int16_t> gaussian_weights(int size, double sigma) {
  std::vector<double> weights(size / 2 + 1);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    weights[i] = std::exp(-0.5 * std::pow(static_cast<double>(i) / sigma, 2));
  }
  double sum = 2 * std::accumulate(weights.begin(), weights.end(), 0.0) - 1;
  double negligible = sum * 0.05 / 255;
  while (2 * weights.back() < negligible) {
    negligible -= 2 * weights.back();
    sum -= 2 * weights.back();
    weights.pop_back();
  }
  // Rounding the running sum keeps the total exact.
  std::vector<std::int16_t> units;
  double running_sum = -0.5;  // The kernel counts the middle twice.
  int running_units = 0;
  for (const double weight : weights) {
    running_sum += weight;
    const auto rounded = static_cast<int>(std::nearbyint(running_sum / sum * 32768));
    units.push_back(static_cast<std::int16_t>(rounded - running_units));
    running_units += units.back();
  }
  return units;
}

void apply_edit(const edit::Crop& crop, LazyImage& image) { image.crop(crop.rect); }
void apply_edit(const edit::Flip& flip, LazyImage& image) { image.flip(flip); }
void apply_edit(const edit::Pad& padding, LazyImage& image) { image.pad(padding); }

void apply_edit(const edit::Resample& resample, LazyImage& image) {
  image.resize(resample.size, resample.filter);
}

// The edits that read pixels stay out of line, to keep the loop over the cheap ones short.

[[gnu::noinline]] void apply_edit(const edit::Warp& warp, LazyImage& image) {
  const int margin = warp.filter == Filter::kNearest ? 0 : kWarpMargin;
  const Rect inside{margin, margin, image.height(), image.width()};
  const Pixels from = image.pixels_with_margins(margin, margin, PadMode::kEdge).crop(inside);
  const MutablePixels to = image.spare(from.channels, {warp.height, warp.width});
  kernels().warp(from, warp, to);
  image.replace_with(to);
}

[[gnu::noinline]] void apply_edit(const edit::Adjust& adjust, LazyImage& image) {
  const double amount = adjust.amount;
  const auto factor = static_cast<float>(amount);
  const auto whole = static_cast<int>(amount);
  const bool has_colour = image.channels() == 3;
  switch (adjust.kind) {
    case edit::Adjust::kBrightness:
      return blend_with_level(image, 0, factor);
    case edit::Adjust::kContrast:
      return blend_with_level(image, mean_grey_level(image), factor);
    case edit::Adjust::kSaturation:
      if (has_colour) kernels().saturate(image.pixels(), factor);
      return;
    case edit::Adjust::kSharpness:
      return sharpen(image, factor);
    case edit::Adjust::kHue:
      if (has_colour) kernels().turn_hue(image.pixels(), static_cast<int>(amount * 255));
      return;
    case edit::Adjust::kPosterize:
      return map_levels(image, [mask = 0xff00 >> whole](int level) { return level & mask; });
    case edit::Adjust::kSolarize:
      return map_levels(image, [=](int level) { return level < amount ? level : 255 - level; });
    case edit::Adjust::kSolarizeAdd:
      return map_levels(
          image, [=](int level) { return level < 128 ? std::min(level + whole, 255) : level; });
    case edit::Adjust::kAutocontrast:
      return map_each_channel(image, stretched_levels);
    case edit::Adjust::kEqualize:
      return map_each_channel(image, equalized_levels);
    case edit::Adjust::kGrey:
      return make_grey(image, whole == 0 ? image.channels() : whole);
  }
}

[[gnu::noinline]] void apply_edit(const edit::Blur& blur, LazyImage& image) {
  const std::vector<std::int16_t> down = gaussian_weights(blur.kernel.height, blur.sigma);
  const std::vector<std::int16_t> across = gaussian_weights(blur.kernel.width, blur.sigma);
  const int reach_y = static_cast<int>(down.size()) - 1;
  const int reach_x = static_cast<int>(across.size()) - 1;
  if (reach_y == 0 && reach_x == 0) return;
  const Size size = image.size();
  const Pixels from = image.pixels_with_margins(reach_y, reach_x, PadMode::kReflect);
  const MutablePixels to = image.spare(from.channels, size);
  kernels().blur(from, down, across, to);
  image.replace_with(to);
}

[[gnu::noinline]] void apply_edit(const edit::Fill& fill, LazyImage& image) {
  const MutablePixels part = image.pixels().crop(fill.rect);
  for (int c = 0; c < part.channels; ++c) {
    for (int y = 0; y < part.height; ++y) std::fill_n(part.row(c, y), part.width, fill.colour[c]);
  }
}

void apply_edit(const edit::PermuteChannels& permutation, LazyImage& image) {
  image.permute_channels(permutation);
}

void apply_edit(const edit::Blend& step, LazyImage& image) { image.blend(step); }
void apply_edit(const edit::Patch& /*patch*/, LazyImage& /*image*/) {}
void apply_edit(const AnnotationEdit auto& /*edit*/, LazyImage& /*image*/) {}

bool reads_no_pixels(const Edit& edit, const LazyImage& image) {
  if (std::holds_alternative<edit::Pad>(edit)) return image.can_defer_padding();
  if (std::holds_alternative<edit::Resample>(edit)) return image.can_defer_resize();
  if (changes_only_annotations(edit)) return true;
  return std::holds_alternative<edit::Crop>(edit) || std::holds_alternative<edit::Flip>(edit);
}

void apply_one(const Edit& edit, LazyImage& image) {
  std::visit([&](const auto& kind) { apply_edit(kind, image); }, edit);
}

// Whether it gives each pixel a colour that depends on no other pixel.
bool recolours_each_pixel(const Edit& edit) {
  const auto* adjust = std::get_if<edit::Adjust>(&edit);
  if (adjust == nullptr) return std::holds_alternative<edit::PermuteChannels>(edit);
  return adjust->kind != edit::Adjust::kContrast && adjust->kind != edit::Adjust::kSharpness &&
         adjust->kind != edit::Adjust::kAutocontrast && adjust->kind != edit::Adjust::kEqualize;
}

// A crop and then a padding, which stand for `count` edits.
struct EarlyCrop {
  Rect rect;
  edit::Pad padding;
  std::size_t count = 0;
};

// For edits that start with a crop, or with a constant padding and a crop. None for any others, and
// if the crop does not fit or shows only padding.
std::optional<EarlyCrop> early_crop_of(std::span<const Edit> edits, Size image) {
  EarlyCrop early;
  edit::Pad& padding = early.padding;
  if (!edits.empty() && std::holds_alternative<edit::Pad>(edits.front())) {
    padding = std::get<edit::Pad>(edits[early.count++]);
  }
  if (early.count == edits.size() || padding.mode != PadMode::kConstant) return std::nullopt;
  const auto* crop = std::get_if<edit::Crop>(&edits[early.count++]);
  if (crop == nullptr) return std::nullopt;

  // The crop's edges, counted from the corner of the image without its padding.
  const int top = crop->rect.top - padding.top;
  const int left = crop->rect.left - padding.left;
  const int bottom = top + crop->rect.height;
  const int right = left + crop->rect.width;
  const bool fits = bottom <= image.height + padding.bottom && right <= image.width + padding.right;
  const bool shows_image = top < image.height && left < image.width && bottom > 0 && right > 0;
  if (!fits || !shows_image) return std::nullopt;
  padding.top = std::max(-top, 0);
  padding.left = std::max(-left, 0);
  padding.bottom = std::max(bottom - image.height, 0);
  padding.right = std::max(right - image.width, 0);
  early.rect = {top + padding.top, left + padding.left,
                crop->rect.height - padding.top - padding.bottom,
                crop->rect.width - padding.left - padding.right};
  return early;
}

// Applies the changes of colour and the flips at the start of the list. A crop that follows them
// goes ahead of the colours, so that only what it keeps is decoded and changed. Returns the number
// of edits that are done.
[[gnu::noinline]] std::size_t recolour(std::span<const Edit> edits, LazyImage& image) {
  std::size_t count = 0;
  for (; count < edits.size(); ++count) {
    if (const auto* flip = std::get_if<edit::Flip>(&edits[count])) {
      image.flip(*flip);
    } else if (!recolours_each_pixel(edits[count])) {
      break;
    }
  }
  const std::optional<EarlyCrop> crop = early_crop_of(edits.subspan(count), image.size());
  if (crop) image.crop(crop->rect);
  for (const Edit& edit : edits.first(count)) {
    if (recolours_each_pixel(edit)) apply_one(edit, image);
  }
  if (!crop) return count;
  if (!crop->padding.is_empty()) image.pad(crop->padding);
  return count + crop->count;
}

}  // namespace

void apply_edits(std::span<const Edit> edits, LazyImage& image) {
  for (std::size_t i = 0; i < edits.size();) {
    if (recolours_each_pixel(edits[i])) {
      i += recolour(edits.subspan(i), image);
    } else {
      apply_one(edits[i++], image);
    }
  }
}

Rect source_region_of(std::span<const Edit> edits, LazyImage& image) {
  for (const Edit& edit : edits) {
    if (!reads_no_pixels(edit, image)) break;
    apply_edits({&edit, 1}, image);
  }
  return image.source_region();
}

}  // namespace headrace
