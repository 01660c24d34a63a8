#include "transforms/plan/draw.h"

#include <fmt/format.h>

#include <cmath>
#include <numbers>
#include <numeric>
#include <type_traits>

#include "base/assert.h"
#include "headrace/error.h"

namespace headrace {
namespace {

template <typename Kind, typename... Kinds>
constexpr bool kIsOneOf = (std::is_same_v<Kind, Kinds> || ...);

// Every other kind of node must have a draw().
template <typename Kind>
constexpr bool kMakesNoEdits =
    kIsOneOf<Kind, node::ToTensor, node::ToDtype, node::Normalize, node::ChannelsLast, node::Write,
             node::Cast, node::UserCall, node::Mix, node::OneHot, node::BatchUserCall, node::Follow,
             node::CastAnnotations, node::Choice, node::Views>;

const Nodes& draw_branch(const node::Choice& choice, Random& random) {
  const std::vector<double>& weights = choice.cumulative_weights;
  const double drawn = random.uniform(0, weights.back());
  const auto found = std::upper_bound(weights.begin(), weights.end() - 1, drawn);
  return choice.branches[found - weights.begin()];
}

// Whether the warp only moves the image by whole pixels, and leaves some of it in view.
bool is_whole_pixel_shift(const edit::Warp& warp, Size image) {
  const auto& m = warp.matrix;
  const bool only_shifts =
      m[0] == 1 && m[1] == 0 && m[3] == 0 && m[4] == 1 && m[6] == 0 && m[7] == 0;
  const bool is_whole = m[2] == std::floor(m[2]) && m[5] == std::floor(m[5]);
  const bool stays_in_view = std::abs(m[2]) < image.width && std::abs(m[5]) < image.height;
  return only_shifts && is_whole && stays_in_view && Size{warp.height, warp.width} == image;
}

// The logarithm of a draw from Gamma(shape), by Marsaglia and Tsang's method. The draw itself
// underflows for a small shape.
double draw_log_gamma(double shape, Random& random) {
  const double d = shape + 2.0 / 3;  // For Gamma(shape + 1). The last term turns that into ours.
  while (true) {
    const double x = draw_normal(random);
    const double v = std::pow(1 + x / std::sqrt(9 * d), 3);
    if (v > 0 && std::log(1 - random.uniform()) < x * x / 2 + d * (1 - v + std::log(v))) {
      return std::log(d * v) + std::log(1 - random.uniform()) / shape;
    }
  }
}

double draw_beta(double alpha, Random& random) {
  const double first = draw_log_gamma(alpha, random);
  const double second = draw_log_gamma(alpha, random);
  return 1 / (1 + std::exp(second - first));
}

}  // namespace

const Node* NodeWalker::next_across_choices(Random& random) {
  while (!rest_.empty() || !outer_.empty()) {
    if (rest_.empty()) {
      rest_ = outer_.back();
      outer_.pop_back();
      continue;
    }
    const Node* node = take();
    const auto* choice = node->as<node::Choice>();
    if (choice == nullptr) return node;
    outer_.push_back(rest_);
    rest_ = draw_branch(*choice, random);
  }
  return nullptr;
}

void Draws::warp(const edit::Warp& warp) {
  if (is_whole_pixel_shift(warp, size_)) {  // A padding and a crop need no pass of their own.
    const auto x = static_cast<int>(warp.matrix[2]);
    const auto y = static_cast<int>(warp.matrix[5]);
    pad({.left = std::max(-x, 0),
         .top = std::max(-y, 0),
         .right = std::max(x, 0),
         .bottom = std::max(y, 0),
         .fill = warp.fill,
         .mask_fill = warp.mask_fill});
    crop({std::max(y, 0), std::max(x, 0), warp.height, warp.width});
    return;
  }
  check_area(warp.height, warp.width);
  edits_.emplace_back(warp);
  size_ = {warp.height, warp.width};
}

void draw_node(const Node& node, Draws& draws) {
  const auto draw_kind = [&]<typename Kind>(const Kind& kind) {
    if constexpr (kMakesNoEdits<Kind>) {
      HEADRACE_ASSERT(false);
    } else {
      draw(kind, draws);
    }
  };
  std::visit(draw_kind, node.kind);
}

const Node* draw_edits(NodeWalker& walker, Draws& draws) {
  while (const Node* node = walker.next(draws.random())) {
    if (node->is<node::UserCall>()) return node;
    draw_node(*node, draws);
  }
  return nullptr;
}

MixDraws draw_mix(const node::Mix& mix, Size image, Random& random) {
  const double share = draw_beta(mix.alpha, random);
  if (mix.kind == node::Mix::kMixUp) return {.own_share = share};
  const double half_side = 0.5 * std::sqrt(1 - share);
  const Size reach{static_cast<int>(half_side * image.height),
                   static_cast<int>(half_side * image.width)};
  const Rect rect = draw_around_pixel(image, reach, random);
  // The edges may cut the rectangle, so the labels go by the area that is left.
  const double pasted = static_cast<double>(rect.height) * rect.width / image.height / image.width;
  return {.own_share = 1 - pasted, .pasted = rect};
}

Rect draw_around_pixel(Size image, Size reach, Random& random) {
  const int y = draw_up_to(random, image.height - 1);
  const int x = draw_up_to(random, image.width - 1);
  const int top = std::max(y - reach.height, 0);
  const int left = std::max(x - reach.width, 0);
  const int bottom = std::min(y + reach.height, image.height);
  const int right = std::min(x + reach.width, image.width);
  return {top, left, bottom - top, right - left};
}

// By the Box-Muller method.
double draw_normal(Random& random) {
  const double radius = std::sqrt(-2 * std::log(1 - random.uniform()));
  return radius * std::cos(random.uniform(0, 2 * std::numbers::pi));
}

std::vector<double> draw_shares(int count, double alpha, Random& random) {
  std::vector<double> shares(count);
  for (double& share : shares) share = draw_log_gamma(alpha, random);
  const double largest = std::ranges::max(shares);
  for (double& share : shares) share = std::exp(share - largest);
  const double sum = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (double& share : shares) share /= sum;
  return shares;
}

int round_half_even(double value) {
  return static_cast<int>(std::nearbyint(std::min<double>(value, kUnbounded)));
}

void check_area(std::int64_t height, std::int64_t width) {
  if (height * width <= kMaxPixels) return;
  throw ArgumentError(
      fmt::format("an op would make an image of {}x{}, and the limit is 2^28 pixels; give a "
                  "smaller size",
                  height, width));
}

}  // namespace headrace
