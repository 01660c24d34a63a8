#pragma once

// What the plan knows of a paired image once it has been through its leader's ops.

#include <cstdint>

#include "transforms/plan/check.h"
#include "transforms/plan/links.h"

namespace headrace {

// A length in the leader's pixels as one in the paired image's, to the nearest pixel. The two sides
// are those of the images along the same axis.
[[nodiscard]] inline std::int64_t in_paired_pixels(std::int64_t length, int leader_side,
                                                   int paired_side) {
  return (2 * length * paired_side + leader_side) / (2 * std::int64_t{leader_side});
}

// The states of a leading image on both sides of its ops.
struct LeaderStates {
  const LinkedField& field;
  const FieldState& stored;
  const FieldState& finished;
};

// The state in which the paired image's own ops start. Throws ArgumentError if it cannot share what
// it is meant to.
[[nodiscard]] FieldState state_after_leader(FieldState stored, node::Follow::Share share,
                                            const LeaderStates& leader);

}  // namespace headrace
