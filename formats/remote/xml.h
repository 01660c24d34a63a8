#pragma once

// Reads the XML of a store's replies. `path` is an element's name, or several joined by slashes,
// and may start at any depth. Malformed XML has no elements, and nor has any in a build without
// pugixml.

#include <string>
#include <string_view>
#include <vector>

namespace headrace::remote {

// The text of each element at `path`.
std::vector<std::string> xml_values(std::string_view xml, std::string_view path);

// The text of the first element at `path`, or empty.
std::string xml_value(std::string_view xml, std::string_view path);

// Throws ArgumentError in a build without pugixml. `purpose` is such as "to list a folder".
void require_xml(std::string_view purpose);

}  // namespace headrace::remote
