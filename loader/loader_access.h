#pragma once

#include <optional>

#include "headrace/loader.h"

namespace headrace {

// What only our own code does with a Loader.
struct LoaderAccess {
  // The batch that comes next, in this epoch or the following one, if it has been made. It never
  // waits, and hands nothing over: next() gives the same arrays, unless the loader is moved first.
  static std::optional<Batch> peek(Loader& loader);
};

}  // namespace headrace
