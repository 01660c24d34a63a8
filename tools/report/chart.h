#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace headrace::report {

// Values by step.
using Series = std::map<std::int64_t, double>;

[[nodiscard]] std::string_view series_color(std::size_t index);

// Inline SVG with a line for each series. The values must be finite.
[[nodiscard]] std::string line_chart(const std::vector<Series>& lines);

}  // namespace headrace::report
