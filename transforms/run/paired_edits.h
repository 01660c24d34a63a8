#pragma once

// Gives a paired image the edits of its leader, at its own scale.
//
// The two images show the same scene from edge to edge. Where the paired image is the coarser, only
// some of the lines between the leader's pixels are also lines between its own: every fourth, at a
// quarter of the size. Those lines are the grid. A crop corresponds exactly only if its edges lie
// on the grid, so the leader's crops are moved onto it first.

#include <span>
#include <vector>

#include "transforms/plan/edits.h"

namespace headrace {

// The grid's spacing in the leader's pixels, along each axis.
[[nodiscard]] Size grid_of(Size leader, Size paired);

// Moves each crop up and left, onto the grid. One that is resized at once is also cut down to a
// multiple of the spacing. The size after the edits stays the same.
void snap_crops_to_grid(std::span<Edit> edits, Size grid);

// The sizes are those before the edits. Unless `shares_colours`, it leaves out the edits that only
// change colours. Throws ArgumentError if a crop or a padding is no whole number of its pixels.
[[nodiscard]] std::vector<Edit> paired_edits(std::span<const Edit> edits, Size leader, Size paired,
                                             bool shares_colours);

}  // namespace headrace
