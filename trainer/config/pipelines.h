#pragma once

#include "headrace/op.h"
#include "trainer/config/settings.h"

namespace headrace::trainer {

// From a list of ops, which goes under the key "", or a map of a list for each field. An op is its
// name, or a map from its name to its arguments or to the ops that it holds. A list in a list is a
// Compose.
[[nodiscard]] Transforms::ByField read_pipelines(Setting& setting);

// The ops that are known to draw nothing at random, with a centre crop for each random one.
[[nodiscard]] Transforms::ByField without_augmentation(Transforms::ByField pipelines);

}  // namespace headrace::trainer
