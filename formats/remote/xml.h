#pragma once

#include <string>
#include <string_view>
#include <vector>

// Enough for AWS's replies, whose values stand in elements with no attributes and no children.

namespace headrace::remote {

// The text of each element of this name.
std::vector<std::string> xml_values(std::string_view xml, std::string_view name);

// Of the first, or empty.
std::string xml_value(std::string_view xml, std::string_view name);

}  // namespace headrace::remote
