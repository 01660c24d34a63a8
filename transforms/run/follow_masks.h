#pragma once

// Takes masks through the edits of their image. Each function passes over the edits that move no
// pixels, works in `scratch`, and throws ArgumentError unless the mask has the size `before`.

#include <span>

#include "formats/codecs/instance_masks.h"
#include "headrace/array.h"
#include "transforms/plan/edits.h"
#include "transforms/plan/nodes.h"
#include "transforms/run/lazy_image.h"

namespace headrace {

struct MaskEdits {
  const node::Follow& how;
  Size before;
  std::span<const Edit> edits;
};

// The mask's last two axes are the height and the width. It has any type.
[[nodiscard]] Array follow_mask(const Array& mask, const MaskEdits& edits, LazyImage& scratch);

// Gives uint8 H×W, or C×H×W if `channels` is not 1. It decodes only what the result shows.
[[nodiscard]] Array follow_stored_mask(const StoredImage& mask, int channels,
                                       const MaskEdits& edits, LazyImage& scratch);

// Gives uint8 N×H×W.
[[nodiscard]] Array follow_instance_masks(const InstanceMasks& masks, const MaskEdits& edits,
                                          LazyImage& scratch);

}  // namespace headrace
