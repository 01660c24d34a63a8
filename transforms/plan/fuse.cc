#include "transforms/plan/fuse.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/assert.h"
#include "headrace/error.h"

namespace headrace {
namespace {

// Returns false if the node is not a conversion of an image.
bool fold_conversion(const Node& node, node::Write& write) {
  return std::visit(
      [&](const auto& kind) {
        constexpr bool kIsConversion = requires { write.fold(kind); };
        if constexpr (kIsConversion) write.fold(kind);
        return kIsConversion;
      },
      node.kind);
}

// Takes the erased values back to the scale of the pass's input, so that conversions which are
// folded into the pass later apply to them too.
edit::Patch patch_for(const node::Erase& erase, const node::Write& write) {
  const node::Write::Pass& pass = write.passes.back();
  edit::Patch patch{.pass = static_cast<int>(write.passes.size()) - 1};
  for (std::size_t c = 0; c < patch.mean.size(); ++c) {
    const double value = erase.value.empty() ? 0 : erase.value[c % erase.value.size()];
    patch.mean[c] = pass.offset[c] + value / pass.scale[c];
    patch.deviation[c] = 1 / pass.scale[c];
  }
  return patch;
}

bool has_no_work(const Node& node) {
  if (const auto* cast = node.as<node::Cast>()) return cast->from == cast->to;
  if (node.is<node::Choice>()) return std::ranges::all_of(node.branches(), &Nodes::empty);
  if (const auto* filter = node.as<node::SanitizeBoxes>()) return !filter->acts_in_place;
  return node.is<node::Follow, node::CastAnnotations>();
}

// The nodes that are left once `write` has taken in the conversions.
Nodes without_conversions(const Nodes& nodes, std::optional<node::Write>& write) {
  Nodes kept;
  for (Node node : nodes) {
    if (write && fold_conversion(node, *write)) continue;
    if (auto* erase = std::get_if<node::Erase>(&node.kind)) {
      if (write->dtype() != DType::kUInt8) erase->patch = patch_for(*erase, *write);
    } else if (auto* choice = std::get_if<node::Choice>(&node.kind)) {
      // check() has made sure that all branches end with the same conversions.
      const std::optional<node::Write> before = write;
      for (Nodes& branch : choice->branches) {
        write = before;
        branch = without_conversions(branch, write);
      }
    }
    if (!has_no_work(node)) kept.push_back(std::move(node));
  }
  return kept;
}

Stage stage_of_choice(const Node& choice) {
  std::set<Stage> stages;
  for (const Nodes& branch : choice.branches()) {
    for (const Node& node : branch) stages.insert(stage_of(node));
  }
  HEADRACE_ASSERT(!stages.empty());
  if (stages.size() > 1) {
    throw ArgumentError(
        choice.place() +
        ": its ops work at different stages; give each stage a container of its own");
  }
  return *stages.begin();
}

}  // namespace

Nodes fuse(const Nodes& nodes, std::optional<node::Write> write) {
  Nodes fused = without_conversions(nodes, write);
  std::vector<Stage> stages;
  stages.reserve(fused.size());
  for (const Node& node : fused) stages.push_back(stage_of(node));
  HEADRACE_ASSERT(std::ranges::is_sorted(stages));
  if (write) fused.insert(fused.begin() + std::ranges::count(stages, Stage::kImage), Node{*write});
  return fused;
}

Nodes without_idle_nodes(const Nodes& nodes) {
  std::optional<node::Write> no_write;
  return without_conversions(nodes, no_write);
}

Stage stage_of(const Node& node) {
  if (node.is<node::Choice>()) return stage_of_choice(node);
  if (node.is<node::Mix, node::OneHot, node::BatchUserCall>()) return Stage::kBatch;
  if (node.is<node::Cast>()) return Stage::kValues;
  const auto* call = node.as<node::UserCall>();
  if (call != nullptr && !call->takes_pixels) return Stage::kValues;
  return Stage::kImage;
}

}  // namespace headrace
