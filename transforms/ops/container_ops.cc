#include <numeric>
#include <utility>
#include <vector>

#include "headrace/error.h"
#include "transforms/ops/arguments.h"
#include "transforms/ops/parsed_op.h"
#include "transforms/ops/table.h"

namespace headrace {
namespace {

node::Choice choice_of(std::vector<Nodes> branches, std::vector<double> weights) {
  std::partial_sum(weights.begin(), weights.end(), weights.begin());
  if (weights.back() == 0) throw ArgumentError("'p' is all zeros; give some op a chance");
  return {std::move(branches), std::move(weights)};
}

std::vector<Nodes> branch_for_each(const std::vector<Op>& ops) {
  std::vector<Nodes> branches;
  branches.reserve(ops.size());
  for (const Op& op : ops) branches.push_back(nodes_of({op}));
  return branches;
}

Node::Kind parse_random_apply(const ArgumentReader& arguments) {
  const double p = arguments.probability();
  return choice_of({nodes_of(arguments.ops()), Nodes()}, {p, 1 - p});
}

Node::Kind parse_random_choice(const ArgumentReader& arguments) {
  const std::size_t count = arguments.ops().size();
  std::vector<double> weights = arguments.numbers("p", {count}, {0, 1e12});
  if (weights.empty()) weights.assign(count, 1);
  return choice_of(branch_for_each(arguments.ops()), weights);
}

Node::Kind parse_views(const ArgumentReader& arguments) {
  return node::Views{branch_for_each(arguments.ops())};
}

constexpr Parameter kHeld{"transforms", "ops"};

constexpr OpEntry kContainerOps[] = {
    {"Compose", nullptr, {{kHeld}}, "Runs the ops in order."},
    {"RandomApply",
     parse_random_apply,
     {{kHeld, {"p", "number", "0.5"}}},
     "Runs all of the ops with probability `p`, or else none."},
    {"RandomChoice",
     parse_random_choice,
     {{kHeld, {"p", "numbers", ""}}},
     "Runs one of the ops. `p` has a weight for each."},
    {"Views",
     parse_views,
     {{kHeld}},
     "Makes an image with each of the ops, or lists of ops. Those before it run once, and those "
     "after it on each view."},
};

}  // namespace

std::span<const OpEntry> container_ops() { return kContainerOps; }

}  // namespace headrace
