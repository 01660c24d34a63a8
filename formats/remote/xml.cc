#include "formats/remote/xml.h"

#include <charconv>
#include <cstdint>
#include <utility>

namespace headrace::remote {
namespace {

// What `&entity;` stands for, or nothing.
std::string meaning_of(std::string_view entity) {
  for (const auto& [name, meaning] :
       {std::pair("amp", "&"), std::pair("lt", "<"), std::pair("gt", ">"), std::pair("quot", "\""),
        std::pair("apos", "'")}) {
    if (entity == name) return meaning;
  }
  if (!entity.starts_with('#')) return {};
  const bool hex = entity.starts_with("#x");
  std::uint32_t code = 0;
  std::from_chars(entity.data() + (hex ? 2 : 1), entity.data() + entity.size(), code,
                  hex ? 16 : 10);
  const int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  std::string utf8(1, static_cast<char>((more > 0 ? 0xff80 >> more : 0) | code >> 6 * more));
  for (int i = more - 1; i >= 0; --i) utf8 += static_cast<char>(0x80 | (code >> 6 * i & 0x3f));
  return utf8;
}

std::string unescaped(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    const std::size_t end = text[0] == '&' ? text.substr(0, 12).find(';') : std::string_view::npos;
    const std::string meaning =
        end == std::string_view::npos ? "" : meaning_of(text.substr(1, end - 1));
    plain += meaning.empty() ? text.substr(0, 1) : std::string_view(meaning);
    text.remove_prefix(meaning.empty() ? 1 : end + 1);
  }
  return plain;
}

}  // namespace

std::vector<std::string> xml_values(std::string_view xml, std::string_view name) {
  const std::string tag = std::string("<").append(name).append(">");
  std::vector<std::string> values;
  for (std::size_t at = 0; (at = xml.find(tag)) != std::string_view::npos;) {
    xml.remove_prefix(at + tag.size());
    values.push_back(unescaped(xml.substr(0, xml.find('<'))));
  }
  return values;
}

std::string xml_value(std::string_view xml, std::string_view name) {
  const std::vector<std::string> values = xml_values(xml, name);
  return values.empty() ? "" : values[0];
}

}  // namespace headrace::remote
