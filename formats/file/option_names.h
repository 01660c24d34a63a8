#pragma once

#include <string_view>

namespace headrace {

// The words of Python and the command for the writer's enums, in their order.
inline constexpr std::string_view kEncodingNames[] = {"keep", "jpeg", "png", "raw", "lz4"};
inline constexpr std::string_view kExifNames[] = {"ignore", "apply", "upright"};
inline constexpr std::string_view kDepthNames[] = {"convert", "keep"};
inline constexpr std::string_view kOnErrorNames[] = {"stop", "skip"};

}  // namespace headrace
