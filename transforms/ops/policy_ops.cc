#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/names.h"
#include "headrace/error.h"
#include "transforms/ops/adjust.h"
#include "transforms/ops/table.h"

namespace headrace {
namespace {

// Those from kShearX to kSharpness go either way.
enum Change : std::uint8_t {
  kIdentity,
  kShearX,
  kShearY,
  kTranslateX,
  kTranslateY,
  kRotate,
  kBrightness,
  kColor,
  kContrast,
  kSharpness,
  kPosterize,
  kSolarize,
  kAutoContrast,
  kEqualize,
  kInvert,
  kSolarizeAdd,
};

// `amount` is a slope, pixels, degrees, a factor, bits or a level.
void make_change(Canvas& image, Change change, double amount, const Sampler& sampler) {
  const double slant = std::atan(amount) * (180 / std::numbers::pi);
  switch (change) {
    case kIdentity:
      return;
    case kShearX:
      return affine(image, {.shear = {slant, 0}, .centre = Point()}, sampler);
    case kShearY:
      return affine(image, {.shear = {0, slant}, .centre = Point()}, sampler);
    case kTranslateX:
      return affine(image, {.translate = {amount, 0}}, sampler);
    case kTranslateY:
      return affine(image, {.translate = {0, amount}}, sampler);
    case kRotate:
      return rotate(image, amount, sampler);
    case kBrightness:
      return adjust_brightness(image, amount);
    case kColor:
      return adjust_saturation(image, amount);
    case kContrast:
      return adjust_contrast(image, amount);
    case kSharpness:
      return adjust_sharpness(image, amount);
    case kPosterize:
      return posterize(image, amount);
    case kSolarize:
      return solarize(image, amount);
    case kAutoContrast:
      return autocontrast(image);
    case kEqualize:
      return equalize(image);
    case kInvert:
      return invert(image);
    case kSolarizeAdd:
      return brighten_dark_half(image, static_cast<int>(amount));
  }
}

double either_way(double amount, Random& random) { return random.below(2) == 0 ? amount : -amount; }

// How far the last bin of magnitudes goes.
struct Reach {
  double shear;
  double pixels;  // 0: a share of the side.
  double degrees;
  double factor;
  int bits;
};
constexpr Reach kUsual{0.3, 0, 30, 0.9, 4};
constexpr Reach kWide{0.99, 32, 135, 0.99, 6};

struct Magnitude {
  int bin;
  int bins;

  // As torch.linspace rounds: in float32, from the nearer end.
  [[nodiscard]] double between(double from, double to) const {
    const auto first = static_cast<float>(from);
    const auto last = static_cast<float>(to);
    const float step = (last - first) / static_cast<float>(bins - 1);
    return bin < bins / 2 ? std::fma(step, static_cast<float>(bin), first)
                          : std::fma(-step, static_cast<float>(bins - 1 - bin), last);
  }
};

double draw_amount(const Canvas& image, Change change, Magnitude magnitude, const Reach& reach,
                   Random& random) {
  const auto up_to = [&](double most) { return either_way(magnitude.between(0, most), random); };
  switch (change) {
    case kShearX:
    case kShearY:
      return up_to(reach.shear);
    case kTranslateX:
    case kTranslateY: {
      const int side = change == kTranslateX ? image.width() : image.height();
      return std::trunc(up_to(reach.pixels > 0 ? reach.pixels : 150.0 / 331 * side));
    }
    case kRotate:
      return up_to(reach.degrees);
    case kPosterize:
      return std::nearbyint(8 - static_cast<float>(magnitude.bin) /
                                    static_cast<float>((magnitude.bins - 1.0) / reach.bits));
    case kSolarize:
      return 255 * magnitude.between(1, 0);
    default:
      return 1 + up_to(reach.factor);
  }
}

Step changing(const Sampler& sampler, Action::OnCanvas apply) {
  return Step::simple(
      [=](FieldSpec& spec) {
        spec.require_pixels();
        check_fill(spec, sampler.fill);
      },
      std::move(apply));
}

void make_any_change(Canvas& image, Magnitude magnitude, const Reach& reach, const Sampler& sampler,
                     Random& random) {
  const auto change = static_cast<Change>(draw_up_to(random, kEqualize));
  make_change(image, change, draw_amount(image, change, magnitude, reach, random), sampler);
}

Step rand_augment(ArgumentReader& arguments) {
  const int count = arguments.integer("num_ops", {0, 1000});
  const int bins = arguments.integer("num_magnitude_bins", {2, 1e6});
  const Magnitude magnitude{arguments.integer("magnitude", {0, bins - 1.0}), bins};
  const Sampler sampler{arguments.filter(), arguments.fill()};
  return changing(sampler, [=](Canvas& image, Random& random) {
    for (int i = 0; i < count; ++i) make_any_change(image, magnitude, kUsual, sampler, random);
  });
}

Step trivial_augment(ArgumentReader& arguments) {
  const int bins = arguments.integer("num_magnitude_bins", {2, 1e6});
  const Sampler sampler{arguments.filter(), arguments.fill()};
  return changing(sampler, [=](Canvas& image, Random& random) {
    make_any_change(image, {draw_up_to(random, bins - 1), bins}, kWide, sampler, random);
  });
}

// The policies that Cubuk et al. found (AutoAugment, 2019), for ImageNet, CIFAR-10 and SVHN.
struct Learned {
  Change change;
  std::uint8_t tenths;  // Its probability.
  std::uint8_t bin;
};
constexpr Learned kLearned[3][25][2] = {
    {{{kPosterize, 4, 8}, {kRotate, 6, 9}},  {{kSolarize, 6, 5}, {kAutoContrast, 6, 0}},
     {{kEqualize, 8, 0}, {kEqualize, 6, 0}}, {{kPosterize, 6, 7}, {kPosterize, 6, 6}},
     {{kEqualize, 4, 0}, {kSolarize, 2, 4}}, {{kEqualize, 4, 0}, {kRotate, 8, 8}},
     {{kSolarize, 6, 3}, {kEqualize, 6, 0}}, {{kPosterize, 8, 5}, {kEqualize, 10, 0}},
     {{kRotate, 2, 3}, {kSolarize, 6, 8}},   {{kEqualize, 6, 0}, {kPosterize, 4, 6}},
     {{kRotate, 8, 8}, {kColor, 4, 0}},      {{kRotate, 4, 9}, {kEqualize, 6, 0}},
     {{kEqualize, 0, 0}, {kEqualize, 8, 0}}, {{kInvert, 6, 0}, {kEqualize, 10, 0}},
     {{kColor, 6, 4}, {kContrast, 10, 8}},   {{kRotate, 8, 8}, {kColor, 10, 2}},
     {{kColor, 8, 8}, {kSolarize, 8, 7}},    {{kSharpness, 4, 7}, {kInvert, 6, 0}},
     {{kShearX, 6, 5}, {kEqualize, 10, 0}},  {{kColor, 4, 0}, {kEqualize, 6, 0}},
     {{kEqualize, 4, 0}, {kSolarize, 2, 4}}, {{kSolarize, 6, 5}, {kAutoContrast, 6, 0}},
     {{kInvert, 6, 0}, {kEqualize, 10, 0}},  {{kColor, 6, 4}, {kContrast, 10, 8}},
     {{kEqualize, 8, 0}, {kEqualize, 6, 0}}},
    {{{kInvert, 1, 0}, {kContrast, 2, 6}},        {{kRotate, 7, 2}, {kTranslateX, 3, 9}},
     {{kSharpness, 8, 1}, {kSharpness, 9, 3}},    {{kShearY, 5, 8}, {kTranslateY, 7, 9}},
     {{kAutoContrast, 5, 0}, {kEqualize, 9, 0}},  {{kShearY, 2, 7}, {kPosterize, 3, 7}},
     {{kColor, 4, 3}, {kBrightness, 6, 7}},       {{kSharpness, 3, 9}, {kBrightness, 7, 9}},
     {{kEqualize, 6, 0}, {kEqualize, 5, 0}},      {{kContrast, 6, 7}, {kSharpness, 6, 5}},
     {{kColor, 7, 7}, {kTranslateX, 5, 8}},       {{kEqualize, 3, 0}, {kAutoContrast, 4, 0}},
     {{kTranslateY, 4, 3}, {kSharpness, 2, 6}},   {{kBrightness, 9, 6}, {kColor, 2, 8}},
     {{kSolarize, 5, 2}, {kInvert, 0, 0}},        {{kEqualize, 2, 0}, {kAutoContrast, 6, 0}},
     {{kEqualize, 2, 0}, {kEqualize, 6, 0}},      {{kColor, 9, 9}, {kEqualize, 6, 0}},
     {{kAutoContrast, 8, 0}, {kSolarize, 2, 8}},  {{kBrightness, 1, 3}, {kColor, 7, 0}},
     {{kSolarize, 4, 5}, {kAutoContrast, 9, 0}},  {{kTranslateY, 9, 9}, {kTranslateY, 7, 9}},
     {{kAutoContrast, 9, 0}, {kSolarize, 8, 3}},  {{kEqualize, 8, 0}, {kInvert, 1, 0}},
     {{kTranslateY, 7, 9}, {kAutoContrast, 9, 0}}},
    {{{kShearX, 9, 4}, {kInvert, 2, 0}},       {{kShearY, 9, 8}, {kInvert, 7, 0}},
     {{kEqualize, 6, 0}, {kSolarize, 6, 6}},   {{kInvert, 9, 0}, {kEqualize, 6, 0}},
     {{kEqualize, 6, 0}, {kRotate, 9, 3}},     {{kShearX, 9, 4}, {kAutoContrast, 8, 0}},
     {{kShearY, 9, 8}, {kInvert, 4, 0}},       {{kShearY, 9, 5}, {kSolarize, 2, 6}},
     {{kInvert, 9, 0}, {kAutoContrast, 8, 0}}, {{kEqualize, 6, 0}, {kRotate, 9, 3}},
     {{kShearX, 9, 4}, {kSolarize, 3, 3}},     {{kShearY, 8, 8}, {kInvert, 7, 0}},
     {{kEqualize, 9, 0}, {kTranslateY, 6, 6}}, {{kInvert, 9, 0}, {kEqualize, 6, 0}},
     {{kContrast, 3, 3}, {kRotate, 8, 4}},     {{kInvert, 8, 0}, {kTranslateY, 0, 2}},
     {{kShearY, 7, 6}, {kSolarize, 4, 8}},     {{kInvert, 6, 0}, {kRotate, 8, 4}},
     {{kShearY, 3, 7}, {kTranslateX, 9, 3}},   {{kShearX, 1, 6}, {kInvert, 6, 0}},
     {{kSolarize, 7, 2}, {kTranslateY, 6, 7}}, {{kShearY, 8, 4}, {kInvert, 8, 0}},
     {{kShearX, 7, 9}, {kTranslateY, 8, 3}},   {{kShearY, 8, 5}, {kAutoContrast, 7, 0}},
     {{kShearX, 7, 2}, {kInvert, 1, 0}}}};

Step auto_augment(ArgumentReader& arguments) {
  constexpr std::string_view kNames[] = {"imagenet", "cifar10", "svhn"};
  const std::size_t policy = index_named("policy", arguments.text("policy"), kNames);
  const Sampler sampler{arguments.filter(), arguments.fill()};
  return changing(sampler, [=](Canvas& image, Random& random) {
    for (const auto [change, tenths, bin] : kLearned[policy][random.below(25)]) {
      if (random.below(10) >= tenths) continue;
      make_change(image, change, draw_amount(image, change, {bin, 10}, kUsual, random), sampler);
    }
  });
}

// `strength` is from 0 to 1.
double draw_timm_amount(const Canvas& image, Change change, double strength, bool increasing,
                        Random& random) {
  const auto steps = [&](int count) { return std::trunc(strength * count); };
  switch (change) {
    case kShearX:
    case kShearY:
      return either_way(strength * 0.3, random);
    case kTranslateX:
      return either_way(strength * 0.45, random) * image.width();
    case kTranslateY:
      return either_way(strength * 0.45, random) * image.height();
    case kRotate:
      return either_way(strength * 30, random);
    case kPosterize:
      return increasing ? 4 - steps(4) : steps(4);
    case kSolarize:
      return increasing ? 256 - steps(256) : steps(256);
    case kSolarizeAdd:
      return steps(110);
    default:
      return increasing ? std::max(0.1, 1 + either_way(strength * 0.9, random))
                        : strength * 1.8 + 0.1;
  }
}

Step timm_rand_augment(ArgumentReader& arguments) {
  const int count = arguments.integer("num_ops", {0, 1000});
  const double magnitude = arguments.number("magnitude", {0, 10});
  const double deviation = arguments.number("magnitude_std", {0, 100});
  const bool increasing = arguments.flag("increasing");
  const double p = arguments.probability();
  const Sampler sampler{arguments.filter(), arguments.fill()};
  return changing(sampler, [=](Canvas& image, Random& random) {
    for (int i = 0; i < count; ++i) {
      if (random.uniform() >= p) continue;
      const auto change = static_cast<Change>(kShearX + draw_up_to(random, kSolarizeAdd - kShearX));
      const double level = std::clamp(magnitude + deviation * draw_normal(random), 0.0, 10.0);
      make_change(image, change, draw_timm_amount(image, change, level / 10, increasing, random),
                  sampler);
    }
  });
}

constexpr Parameter kNearest{"interpolation", "filter", "nearest"};
constexpr Parameter kBlack{"fill", "ints", "0"};
constexpr Parameter kBins{"num_magnitude_bins", "int", "31"};

constexpr OpEntry kPolicyOps[] = {
    {"RandAugment",
     rand_augment,
     {{{"num_ops", "int", "2"}, {"magnitude", "int", "9"}, kBins, kNearest, kBlack}},
     "Makes `num_ops` of 14 changes, each chosen at random, at one magnitude."},
    {"TrivialAugmentWide",
     trivial_augment,
     {{kBins, kNearest, kBlack}},
     "Makes one of 14 changes, at a random magnitude."},
    {"AutoAugment",
     auto_augment,
     {{{"policy", "policy", "imagenet"}, kNearest, kBlack}},
     "Makes one of 25 learned pairs of changes. `policy` is imagenet, cifar10 or svhn."},
    {"TimmRandAugment",
     timm_rand_augment,
     {{{"num_ops", "int", "2"},
       {"magnitude", "number", "10"},
       {"magnitude_std", "number", "0"},
       {"increasing", "flag", "0"},
       {"p", "number", "0.5"},
       {"interpolation", "filter", "bicubic"},
       {"fill", "ints", "128"}}},
     "timm's RandAugment, which has 15 changes, makes each with probability `p`, and takes "
     "magnitudes from 0 to 10. The first five arguments are its n, m, mstd, inc and p."},
};

}  // namespace

std::span<const OpEntry> policy_ops() { return kPolicyOps; }

}  // namespace headrace
