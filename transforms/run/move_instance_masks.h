#pragma once

#include <span>

#include "formats/codecs/instance_masks.h"
#include "headrace/array.h"
#include "transforms/plan/edits.h"
#include "transforms/run/lazy_image.h"

namespace headrace {

// uint8 N×H×W: the pixels that `edits` make of each mask as an image of one channel. `after` is the
// size that they lead to. Edits that need pixels, such as a warp, work in `scratch`.
[[nodiscard]] Array move_instance_masks(const InstanceMasks& masks, std::span<const Edit> edits,
                                        Size after, LazyImage& scratch);

}  // namespace headrace
