#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace headrace {

// The place of `name` in `names`. Else throws an ArgumentError that says `what` it was meant to be,
// and lists the choices.
std::size_t index_named(std::string_view what, std::string_view name,
                        std::span<const std::string_view> names);

template <typename Enum>
Enum enum_named(std::string_view what, std::string_view name,
                std::span<const std::string_view> names) {
  return static_cast<Enum>(index_named(what, name, names));
}

}  // namespace headrace
