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
    const std::string choices = names.empty() ? "none" : fmt::to_string(fmt::join(names, ", "));
    throw ArgumentError(fmt::format("unknown {} '{}'; the choices are: {}", what, name, choices));
  }
  return found - names.begin();
}

}  // namespace headrace
