#pragma once

// Fusion rewrites a checked list of nodes into one that gives the same values with less work:
// - An image's conversions become one Write, which comes after all work on its pixels.
// - Erasing after a conversion becomes a patch, which is painted over what the Write has written.
// - A cast to the type that a value is known to have goes, and so do declarations, and choices that
//   are left with nothing to choose.
//
// Which crops, flips, resizes and colour tables can share a pass depends on a sample's draws, so
// LazyImage fuses those for each sample.

#include <optional>

#include "transforms/plan/check.h"
#include "transforms/plan/nodes.h"

namespace headrace {

// For an image, `write` holds the conversions that came before `nodes`. For any other field there
// is none. The result is in the order of its stages. Throws ArgumentError if the ops in a choice
// belong to different stages.
[[nodiscard]] Nodes fuse(const Nodes& nodes, std::optional<node::Write> write);

// For an array that is an image, whose nodes stay in their order.
[[nodiscard]] Nodes without_idle_nodes(const Nodes& nodes);

// When a node of a fused list runs: kImage before the Write, kValues after it, or kBatch.
[[nodiscard]] Stage stage_of(const Node& node);

}  // namespace headrace
