// Values are cut out of the text and not parsed, so that numbers stay as they were written.

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "formats/file/layout.h"
#include "formats/importers/table.h"
#include "headrace/error.h"

namespace headrace {
namespace {

constexpr int kMaxNesting = 64;
constexpr std::string_view kBetween = " \t\n,:";

std::string_view past(std::string_view text, std::string_view any_of) {
  return text.substr(std::min(text.find_first_not_of(any_of), text.size()));
}

// Takes the value that `text` starts with, or at least one character.
std::string_view take_value(std::string_view& text) {
  std::size_t at = 0;
  int depth = 0;
  for (bool quoted = false; at < text.size();) {
    const char c = text[at++];
    if (quoted && c == '\\' && at < text.size()) ++at;
    if (c == '"') quoted = !quoted;
    if (quoted) continue;
    depth += c == '{' || c == '[' ? 1 : c == '}' || c == ']' ? -1 : 0;
    if (depth > kMaxNesting)
      throw FormatError(fmt::format("its JSON nests over {} deep; flatten it", kMaxNesting));
    if (depth <= 0 &&
        (c == '"' || c == '}' || c == ']' || text.find_first_of(" \t\n,}]", at) == at))
      break;
  }
  const std::string_view value = text.substr(0, at);
  text.remove_prefix(at);
  return value;
}

bool is_object(std::string_view text) {
  return text.starts_with('{') && nlohmann::json::accept(text);
}

std::string unquoted(std::string_view text) {
  if (text.find('\\') == std::string_view::npos)
    return std::string(text.substr(1, text.size() - 2));
  return nlohmann::json::parse(text).get<std::string>();
}

class JsonTable : public Table {
 public:
  explicit JsonTable(std::string text) : text_(std::move(text)) {}

  void each(const std::function<void(Row&)>& visit) override {
    std::string_view rest = past(text_, kBetween);
    const bool in_array = rest.starts_with('[');
    if (in_array && !trimmed(rest).ends_with(']'))
      throw FormatError("its array has no end, so it looks cut short");
    if (in_array) rest = trimmed(rest).substr(1, trimmed(rest).size() - 2);
    // Line by line, one that is malformed spoils no other.
    const bool by_lines = !in_array && (!rest.starts_with('{') ||
                                        trimmed(rest.substr(0, rest.find('\n'))).ends_with('}'));
    Row row{.line = 1};
    for (const char* counted = text_.data(); !(rest = past(rest, kBetween)).empty();) {
      row.line += std::count(counted, &rest.front(), '\n');
      counted = &rest.front();
      std::string_view record = by_lines ? rest.substr(0, rest.find('\n')) : take_value(rest);
      if (by_lines) rest.remove_prefix(record.size());
      record = trimmed(record);
      if (record.empty()) continue;
      if (record.ends_with(',')) record.remove_suffix(1);
      row.entries.assign(header.size(), {});
      row.fault = is_object(record) ? "" : "it is not a valid JSON object";
      if (row.fault.empty()) flatten(take_value(record), "", row);
      visit(row);
    }
  }

 private:
  void flatten(std::string_view object, const std::string& prefix, Row& row) {
    for (object.remove_prefix(1); (object = past(object, kBetween)).starts_with('"');) {
      const std::string name = prefix + unquoted(take_value(object));
      object = past(object, kBetween);
      const std::string_view value = take_value(object);
      if (value.starts_with('{')) {
        flatten(value, name + '.', row);
        continue;
      }
      const auto [column, is_new] = columns_.try_emplace(name, header.size());
      if (is_new) header.push_back(name);
      if (header.size() > kMaxFields)
        throw FormatError(
            fmt::format("line {} brings it to over {} keys; put many numbers in one list", row.line,
                        kMaxFields));
      row.entries.resize(header.size());
      const bool is_string = value.starts_with('"');
      row.entries[column->second] = {
          is_string ? unquoted(value) : std::string(value == "null" ? "" : value), is_string};
    }
  }

  std::string text_;
  std::map<std::string, std::size_t> columns_;
};

}  // namespace

std::unique_ptr<Table> json_table(std::string& text) {
  std::string_view start = past(text, kBetween);
  if (start.starts_with('[')) start = past(start.substr(1), kBetween);
  // Under a comment or a title it is still JSON, and then that line is named.
  const std::string_view second =
      past(start.substr(std::min(start.find('\n'), start.size())), kBetween);
  const bool is_json = start.starts_with('{') || (second.starts_with("{\"") &&
                                                  is_object(second.substr(0, second.find('\n'))));
  return is_json ? std::make_unique<JsonTable>(std::move(text)) : nullptr;
}

}  // namespace headrace
