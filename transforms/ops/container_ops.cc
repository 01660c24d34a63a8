#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <tuple>

#include "headrace/error.h"
#include "transforms/ops/table.h"

namespace headrace {
namespace {

// Makes `all` cover `one` too.
void widen(FieldSpec& all, const FieldSpec& one) {
  const auto form = [](const FieldSpec& spec) {
    return std::tie(spec.dtype, spec.channels, spec.channels_last, spec.offset, spec.scale,
                    spec.box_filter);
  };
  if (form(all) != form(one)) {
    throw ArgumentError(
        "the samples would differ in type, channels or scale; put the op that changes those "
        "outside it");
  }
  if (all.soft_labels && one.soft_labels && all.soft_labels != one.soft_labels)
    throw ArgumentError("its ops differ in 'labels' or 'num_classes'; give them the same");
  if (one.soft_labels) all.soft_labels = one.soft_labels;
  for (const auto side : {&FieldSpec::height, &FieldSpec::width}) {
    all.*side = {std::min((all.*side).least, (one.*side).least),
                 std::max((all.*side).most, (one.*side).most)};
  }
  all.stage = std::max(all.stage, one.stage);
  for (const auto flag :
       {&FieldSpec::patched, &FieldSpec::size_is_open, &FieldSpec::values_are_open,
        &FieldSpec::calls_user_on_samples, &FieldSpec::calls_user_on_batches,
        &FieldSpec::needs_floats, &FieldSpec::mixes_samples}) {
    all.*flag = all.*flag || one.*flag;
  }
}

// Runs one of the branches, by their weights.
Step choosing(const std::vector<std::vector<Op>>& branches, std::vector<double> weights) {
  std::partial_sum(weights.begin(), weights.end(), weights.begin());
  const auto plan = [=](FieldSpec& spec) {
    std::vector<Action> actions;
    spec.has_ops = true;
    const FieldSpec before = spec;
    for (const std::vector<Op>& branch : branches) {
      FieldSpec after = before;
      actions.push_back(plan_ops(branch, after));
      if (after.user_is_last != before.user_is_last) *after.user_is_last = false;
      if (actions.size() == 1) spec = after;
      widen(spec, after);
    }
    const auto chosen = [=](Random& random) -> const Action& {
      const auto found =
          std::upper_bound(weights.begin(), weights.end() - 1, random.uniform(0, weights.back()));
      return actions[found - weights.begin()];
    };
    const auto any = [&](auto Action::* part) {
      return std::ranges::any_of(actions, [&](const Action& action) { return bool(action.*part); });
    };
    if (any(&Action::on_canvas) + any(&Action::on_value) + any(&Action::on_batch) > 1)
      throw ArgumentError(
          "its ops work at different stages; give each stage a container of its own");
    Action action;
    if (any(&Action::on_canvas)) {
      action.on_canvas = [=](Canvas& image, Random& random) {
        if (const auto& run = chosen(random).on_canvas) run(image, random);
      };
    } else if (any(&Action::on_value)) {
      action.on_value = [=](Array& value, Scene& scene, Random& random) {
        if (const auto& run = chosen(random).on_value) run(value, scene, random);
      };
    } else if (any(&Action::on_batch)) {
      action.on_batch = [=](BatchScene& scene, Random& random) {
        if (const auto& run = chosen(random).on_batch) run(scene, random);
      };
    }
    return action;
  };
  return {.plan = plan, .latest = Stage::kBatch, .images_only = false};
}

Step random_apply(ArgumentReader& arguments) {
  const double p = arguments.probability();
  return choosing({arguments.ops(), {}}, {p, 1 - p});
}

Step random_choice(ArgumentReader& arguments) {
  std::vector<std::vector<Op>> branches;
  for (const Op& op : arguments.ops()) branches.push_back({op});
  auto weights = arguments.numbers("p", {branches.size()}, {0, 1e12});
  weights.resize(branches.size(), 1);
  if (std::ranges::max(weights) == 0)
    throw ArgumentError("'p' is all zeros; give some op a chance");
  return choosing(branches, weights);
}

Step compose(ArgumentReader& arguments) {
  return {.plan = [ops = arguments.ops()](FieldSpec& spec) { return plan_ops(ops, spec); },
          .latest = Stage::kBatch,
          .images_only = false,
          .is_random = std::ranges::any_of(arguments.ops(), &Op::is_random)};
}

// The plan of a batch takes the one that is in its place out of the list.
Step views(ArgumentReader& /*arguments*/) {
  return {[](FieldSpec&) -> Action {
    throw ArgumentError(
        "it can come only once, and not inside another op; move it to the field's list");
  }};
}

constexpr Parameter kHeld{"transforms", "ops"};

constexpr OpEntry kContainerOps[] = {
    {"Compose", compose, {{kHeld}}, "Runs the ops in order."},
    {"RandomApply",
     random_apply,
     {{kHeld, {"p", "number", "0.5"}}},
     "Runs all of the ops with probability `p`, or else none."},
    {"RandomChoice",
     random_choice,
     {{kHeld, {"p", "numbers", ""}}},
     "Runs one of the ops. `p` has a weight for each."},
    {"Views",
     views,
     {{kHeld}},
     "Makes an image with each of the ops, or lists of ops. Those before it run once, and those "
     "after it on each view."},
};

}  // namespace

std::span<const OpEntry> container_ops() { return kContainerOps; }

}  // namespace headrace
