#include "formats/remote/xml.h"

#ifdef HEADRACE_HAS_PUGIXML
#include <pugixml.hpp>
#endif

#include "headrace/error.h"

namespace headrace::remote {

#ifdef HEADRACE_HAS_PUGIXML
std::vector<std::string> xml_values(std::string_view xml, std::string_view path) {
  // An object's key may be all blanks.
  constexpr unsigned kOptions = pugi::parse_default | pugi::parse_ws_pcdata_single;
  pugi::xml_document document;
  if (!document.load_buffer(xml.data(), xml.size(), kOptions, pugi::encoding_utf8)) return {};
  pugi::xpath_node_set found = document.select_nodes(std::string("//").append(path).c_str());
  found.sort();
  std::vector<std::string> values;
  for (const pugi::xpath_node& element : found) values.emplace_back(element.node().child_value());
  return values;
}

void require_xml(std::string_view /*purpose*/) {}
#else
std::vector<std::string> xml_values(std::string_view /*xml*/, std::string_view /*path*/) {
  return {};
}

void require_xml(std::string_view purpose) {
  throw ArgumentError(
      "Headrace needs pugixml " + std::string(purpose) +
      ", and this build lacks it. Install libpugixml-dev, and build Headrace again.");
}
#endif

std::string xml_value(std::string_view xml, std::string_view path) {
  const std::vector<std::string> values = xml_values(xml, path);
  return values.empty() ? "" : values[0];
}

}  // namespace headrace::remote
