#include "base/names.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "headrace/error.h"

namespace headrace {

std::size_t index_named(std::string_view what, std::string_view name,
                        std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    throw ArgumentError(
        fmt::format("unknown {} '{}'; the choices are: {}", what, name,
                    names.empty() ? "none" : fmt::to_string(fmt::join(names, ", "))));
  }
  return found - names.begin();
}

}  // namespace headrace
