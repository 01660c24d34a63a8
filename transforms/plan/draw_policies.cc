// The draws of RandAugment and its relatives. Each picks changes from one set, and differs in how
// it picks them and their amounts.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <vector>

#include "transforms/plan/draw.h"

namespace headrace {
namespace {

// A policy draws a number from a range of these, so their order is fixed.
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
void add_change(Change change, double amount, const Interpolation& interpolation, Draws& draws) {
  const auto adjust = [&](edit::Adjust::Kind kind) { draws.add(edit::Adjust{kind, amount}); };
  const auto shear_angle = [&] { return std::atan(amount) * (180 / std::numbers::pi); };
  switch (change) {
    case kIdentity:
      return;
    case kShearX:
      return add_affine({.shear = {shear_angle(), 0}, .centre = Point()}, interpolation, draws);
    case kShearY:
      return add_affine({.shear = {0, shear_angle()}, .centre = Point()}, interpolation, draws);
    case kTranslateX:
      return add_affine({.shift = {amount, 0}}, interpolation, draws);
    case kTranslateY:
      return add_affine({.shift = {0, amount}}, interpolation, draws);
    case kRotate:
      return add_rotation({.angle = amount}, interpolation, draws);
    case kBrightness:
      return adjust(edit::Adjust::kBrightness);
    case kColor:
      return adjust(edit::Adjust::kSaturation);
    case kContrast:
      return adjust(edit::Adjust::kContrast);
    case kSharpness:
      return adjust(edit::Adjust::kSharpness);
    case kPosterize:
      return adjust(edit::Adjust::kPosterize);
    case kSolarize:
      return adjust(edit::Adjust::kSolarize);
    case kAutoContrast:
      return adjust(edit::Adjust::kAutocontrast);
    case kEqualize:
      return adjust(edit::Adjust::kEqualize);
    case kInvert:
      return draws.add(edit::Adjust{edit::Adjust::kSolarize, 0});
    case kSolarizeAdd:
      return adjust(edit::Adjust::kSolarizeAdd);
  }
}

double draw_sign(double amount, Random& random) { return random.below(2) == 0 ? amount : -amount; }

// The amounts at the highest magnitude.
struct MaxAmounts {
  double shear;
  double shift;  // In pixels. 0 stands for a share of the side.
  double degrees;
  double factor;
  int dropped_bits;
};
constexpr MaxAmounts kUsualAmounts{0.3, 0, 30, 0.9, 4};
constexpr MaxAmounts kWideAmounts{0.99, 32, 135, 0.99, 6};

struct Magnitude {
  int bin;
  int bins;

  // This bin's point from `from` to `to`, rounded as torch.linspace does: in float32, and counted
  // from the nearer end.
  [[nodiscard]] double between(double from, double to) const {
    const auto first = static_cast<float>(from);
    const auto last = static_cast<float>(to);
    const float step = (last - first) / static_cast<float>(bins - 1);
    if (bin < bins / 2) return std::fma(step, static_cast<float>(bin), first);
    return std::fma(-step, static_cast<float>(bins - 1 - bin), last);
  }
};

// The amount of a change in torchvision's policies.
double draw_amount(Change change, Magnitude magnitude, const MaxAmounts& max, Draws& draws) {
  const auto up_to = [&](double amount) {
    return draw_sign(magnitude.between(0, amount), draws.random());
  };
  const auto shift_along = [&](int side) {
    return std::trunc(up_to(max.shift > 0 ? max.shift : 150.0 / 331 * side));
  };
  switch (change) {
    case kShearX:
    case kShearY:
      return up_to(max.shear);
    case kTranslateX:
      return shift_along(draws.size().width);
    case kTranslateY:
      return shift_along(draws.size().height);
    case kRotate:
      return up_to(max.degrees);
    case kPosterize: {
      const auto bins_per_bit = static_cast<float>((magnitude.bins - 1.0) / max.dropped_bits);
      return std::nearbyint(8 - static_cast<float>(magnitude.bin) / bins_per_bit);
    }
    case kSolarize:
      return 255 * magnitude.between(1, 0);
    default:  // A change that has no amount still draws a sign.
      return 1 + up_to(max.factor);
  }
}

void draw_any_change(Magnitude magnitude, const MaxAmounts& max, const Interpolation& interpolation,
                     Draws& draws) {
  const auto change = static_cast<Change>(draw_up_to(draws.random(), kEqualize));
  add_change(change, draw_amount(change, magnitude, max, draws), interpolation, draws);
}

// The amount of a change in timm's policy. `strength` is from 0 to 1.
double draw_timm_amount(Change change, double strength, bool is_increasing, Draws& draws) {
  const auto up_to = [&](double amount) { return draw_sign(strength * amount, draws.random()); };
  const auto steps_of = [&](int count) { return std::trunc(strength * count); };
  switch (change) {
    case kShearX:
    case kShearY:
      return up_to(0.3);
    case kTranslateX:
      return up_to(0.45) * draws.size().width;
    case kTranslateY:
      return up_to(0.45) * draws.size().height;
    case kRotate:
      return up_to(30);
    case kPosterize:
      return is_increasing ? 4 - steps_of(4) : steps_of(4);
    case kSolarize:
      return is_increasing ? 256 - steps_of(256) : steps_of(256);
    case kSolarizeAdd:
      return steps_of(110);
    default:
      if (is_increasing) return std::max(0.1, 1 + up_to(0.9));
      return strength * 1.8 + 0.1;
  }
}

// Without `all_ops`, AugMix leaves out the last four, which ImageNet-C has among its corruptions.
constexpr Change kAugMixChanges[] = {kShearX,    kShearY,   kTranslateX,   kTranslateY, kRotate,
                                     kPosterize, kSolarize, kAutoContrast, kEqualize,   kBrightness,
                                     kColor,     kContrast, kSharpness};

double draw_augmix_amount(Change change, int severity, Draws& draws) {
  if (change == kAutoContrast || change == kEqualize) return 0;
  const Magnitude magnitude{draw_up_to(draws.random(), severity - 1), 10};
  MaxAmounts max = kUsualAmounts;
  if (change == kTranslateX) max.shift = draws.size().width / 3.0;
  if (change == kTranslateY) max.shift = draws.size().height / 3.0;
  const double amount = draw_amount(change, magnitude, max, draws);
  return change == kPosterize ? amount - 4 : amount;  // It keeps 4 bits at most, and not 8.
}

// The policies that Cubuk et al. found (AutoAugment, 2019), for ImageNet, CIFAR-10 and SVHN. Each
// has 25 pairs of changes.
struct Learned {
  Change change;
  std::uint8_t tenths;  // Its probability.
  std::uint8_t bin;     // Its magnitude, of 10.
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

}  // namespace

void draw(const node::RandAugment& policy, Draws& draws) {
  for (int i = 0; i < policy.count; ++i) {
    draw_any_change({policy.bin, policy.bins}, kUsualAmounts, policy.interpolation, draws);
  }
}

void draw(const node::TrivialAugment& policy, Draws& draws) {
  const int bin = draw_up_to(draws.random(), policy.bins - 1);
  draw_any_change({bin, policy.bins}, kWideAmounts, policy.interpolation, draws);
}

void draw(const node::AutoAugment& policy, Draws& draws) {
  Random& random = draws.random();
  for (const auto [change, tenths, bin] : kLearned[policy.policy][random.below(25)]) {
    if (random.below(10) >= tenths) continue;
    const double amount = draw_amount(change, {bin, 10}, kUsualAmounts, draws);
    add_change(change, amount, policy.interpolation, draws);
  }
}

void draw(const node::TimmRandAugment& policy, Draws& draws) {
  Random& random = draws.random();
  for (int i = 0; i < policy.count; ++i) {
    if (random.uniform() >= policy.probability) continue;
    const auto change = static_cast<Change>(kShearX + draw_up_to(random, kSolarizeAdd - kShearX));
    const double magnitude = policy.magnitude + policy.magnitude_deviation * draw_normal(random);
    const double strength = std::clamp(magnitude, 0.0, 10.0) / 10;
    const double amount = draw_timm_amount(change, strength, policy.is_increasing, draws);
    add_change(change, amount, policy.interpolation, draws);
  }
}

void draw(const node::AugMix& policy, Draws& draws) {
  Random& random = draws.random();
  const std::vector<double> own_and_mixed = draw_shares(2, policy.alpha, random);
  const std::vector<double> chain_shares = draw_shares(policy.chains, policy.alpha, random);
  const std::size_t choices = std::size(kAugMixChanges) - (policy.has_all_changes ? 0 : 4);
  draws.add(edit::Blend{edit::Blend::kStart, static_cast<float>(own_and_mixed[0])});
  for (const double share : chain_shares) {
    const int depth = policy.depth > 0 ? policy.depth : 1 + draw_up_to(random, 2);
    for (int i = 0; i < depth; ++i) {
      const Change change = kAugMixChanges[random.below(choices)];
      const double amount = draw_augmix_amount(change, policy.severity, draws);
      add_change(change, amount, policy.interpolation, draws);
    }
    draws.add(edit::Blend{edit::Blend::kAdd, static_cast<float>(share * own_and_mixed[1])});
  }
  draws.add(edit::Blend{edit::Blend::kFinish});
}

}  // namespace headrace
