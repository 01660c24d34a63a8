#include <string_view>

#include "base/names.h"
#include "transforms/ops/arguments.h"
#include "transforms/ops/table.h"

namespace headrace {
namespace {

constexpr Interval kChangeCounts{0, 1000};
constexpr Interval kBinCounts{2, 1e6};

Node::Kind parse_rand_augment(const ArgumentReader& arguments) {
  const int bins = arguments.integer("num_magnitude_bins", kBinCounts);
  return node::RandAugment{.count = arguments.integer("num_ops", kChangeCounts),
                           .bin = arguments.integer("magnitude", {0, bins - 1.0}),
                           .bins = bins,
                           .interpolation = arguments.interpolation()};
}

Node::Kind parse_trivial_augment(const ArgumentReader& arguments) {
  return node::TrivialAugment{.bins = arguments.integer("num_magnitude_bins", kBinCounts),
                              .interpolation = arguments.interpolation()};
}

Node::Kind parse_auto_augment(const ArgumentReader& arguments) {
  constexpr std::string_view kPolicies[] = {"imagenet", "cifar10", "svhn"};
  return node::AutoAugment{.policy = enum_named<node::AutoAugment::Policy>(
                               "policy", arguments.text("policy"), kPolicies),
                           .interpolation = arguments.interpolation()};
}

Node::Kind parse_timm_rand_augment(const ArgumentReader& arguments) {
  return node::TimmRandAugment{.count = arguments.integer("num_ops", kChangeCounts),
                               .magnitude = arguments.number("magnitude", {0, 10}),
                               .magnitude_deviation = arguments.number("magnitude_std", {0, 100}),
                               .is_increasing = arguments.flag("increasing"),
                               .probability = arguments.probability(),
                               .interpolation = arguments.interpolation()};
}

Node::Kind parse_aug_mix(const ArgumentReader& arguments) {
  return node::AugMix{.severity = arguments.integer("severity", {1, 10}),
                      .chains = arguments.integer("mixture_width", {1, 100}),
                      .depth = arguments.integer("chain_depth", {-1, 100}),
                      .alpha = arguments.number("alpha", {1e-6, 1e6}),
                      .has_all_changes = arguments.flag("all_ops"),
                      .interpolation = arguments.interpolation()};
}

constexpr Parameter kNearest{"interpolation", "filter", "nearest"};
constexpr Parameter kBlack{"fill", "ints", "0"};
constexpr Parameter kBins{"num_magnitude_bins", "int", "31"};

constexpr OpEntry kPolicyOps[] = {
    {"RandAugment",
     parse_rand_augment,
     {{{"num_ops", "int", "2"}, {"magnitude", "int", "9"}, kBins, kNearest, kBlack, kMaskFill}},
     "Makes `num_ops` of 14 changes, each chosen at random, at one magnitude."},
    {"TrivialAugmentWide",
     parse_trivial_augment,
     {{kBins, kNearest, kBlack, kMaskFill}},
     "Makes one of 14 changes, at a random magnitude."},
    {"AutoAugment",
     parse_auto_augment,
     {{{"policy", "policy", "imagenet"}, kNearest, kBlack, kMaskFill}},
     "Makes one of 25 learned pairs of changes. `policy` is imagenet, cifar10 or svhn."},
    {"TimmRandAugment",
     parse_timm_rand_augment,
     {{{"num_ops", "int", "2"},
       {"magnitude", "number", "10"},
       {"magnitude_std", "number", "0"},
       {"increasing", "flag", "0"},
       {"p", "number", "0.5"},
       {"interpolation", "filter", "bicubic"},
       {"fill", "ints", "128"}}},
     "timm's RandAugment, which has 15 changes, makes each with probability `p`, and takes "
     "magnitudes from 0 to 10. The first five arguments are its n, m, mstd, inc and p."},
    {"AugMix",
     parse_aug_mix,
     {{{"severity", "int", "3"},
       {"mixture_width", "int", "3"},
       {"chain_depth", "int", "-1"},
       {"alpha", "number", "1.0"},
       {"all_ops", "flag", "1"},
       {"interpolation", "filter", "bilinear"},
       kBlack}},
     "Blends the image with `mixture_width` versions of it, each after `chain_depth` changes, or "
     "after 1 to 3. No other field can follow it."},
};

}  // namespace

std::span<const OpEntry> policy_ops() { return kPolicyOps; }

}  // namespace headrace
