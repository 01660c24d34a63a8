// A table from JSON. nlohmann's SAX parser checks each record, and reports where its values lie.
// Numbers and lists are then cut out of the text, so that they stay exactly as they were written.

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "base/text.h"
#include "formats/file/layout.h"
#include "formats/importers/table.h"
#include "headrace/error.h"

namespace headrace {
namespace {

constexpr int kMaxNesting = 64;
constexpr std::string_view kSeparators = " \t\n,:";

std::string_view without_leading_separators(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kSeparators), text.size()));
}

std::string_view first_line_of(std::string_view text) { return text.substr(0, text.find('\n')); }

// Feeds the parser, and records how far it has read, which SAX events do not say.
struct TrackingIterator {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  const char& operator*() const { return *position; }
  bool operator==(const TrackingIterator& other) const { return position == other.position; }
  TrackingIterator& operator++() {
    ++position;
    ++*bytes_read;
    return *this;
  }

  const char* position;
  std::size_t* bytes_read;
};

// Collects the values of one JSON object. The keys of inner objects are joined by dots.
class RecordParser : public nlohmann::json::json_sax_t {
 public:
  // Values are cut out of `text`. The parser reads `parsed`, which has the same offsets.
  RecordParser(std::string_view text, std::string_view parsed) : text_(text), parsed_(parsed) {}

  // Parses the object that the text starts with, and no further. False if there is no valid one.
  bool parse() {
    const TrackingIterator begin{parsed_.data(), &bytes_read};
    const TrackingIterator end{parsed_.data() + parsed_.size(), &bytes_read};
    return parsed_.starts_with('{') &&
           nlohmann::json::sax_parse(begin, end, this, nlohmann::json::input_format_t::json,
                                     /*strict=*/false);
  }

  std::vector<std::pair<std::string, Table::Entry>> values;
  std::size_t bytes_read = 0;

  bool null() override { return add({}); }
  bool boolean(bool /*value*/) override { return add_as_written(); }
  bool number_integer(number_integer_t /*value*/) override { return add_as_written(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return add_as_written(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override {
    return add_as_written();
  }
  bool string(string_t& value) override { return add({value, /*is_string=*/true}); }
  bool binary(binary_t& /*value*/) override { return false; }

  bool key(string_t& name) override {
    if (open_lists_ > 0) return true;
    name_ = prefixes_.back() + name;
    key_end_ = bytes_read;
    return true;
  }

  bool start_object(std::size_t /*size*/) override {
    prefixes_.push_back(prefixes_.empty() ? "" : name_ + '.');
    return check_nesting();
  }

  bool end_object() override {
    prefixes_.pop_back();
    return true;
  }

  bool start_array(std::size_t /*size*/) override {
    ++open_lists_;
    return check_nesting();
  }

  bool end_array() override {
    --open_lists_;
    return add_as_written();
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    return false;
  }

 private:
  // A list is one value, so what lies within a list is not added by itself.
  bool add(Table::Entry entry) {
    if (open_lists_ == 0) values.emplace_back(name_, std::move(entry));
    return true;
  }

  bool add_as_written() {
    if (open_lists_ > 0) return true;
    std::string_view value = text_.substr(key_end_, bytes_read - key_end_);
    value = without_leading_separators(value);
    // To find the end of a number, the parser has read one more character.
    value = value.substr(0, value.find_last_not_of(" \t\n,}") + 1);
    return add({std::string(value)});
  }

  [[nodiscard]] bool check_nesting() const {
    if (std::ssize(prefixes_) + open_lists_ > kMaxNesting)
      throw FormatError(fmt::format("the JSON nests over {} deep; flatten it", kMaxNesting));
    return true;
  }

  std::string_view text_;
  std::string_view parsed_;
  std::vector<std::string> prefixes_;  // One for each open object.
  int open_lists_ = 0;
  std::string name_;
  std::size_t key_end_ = 0;
};

class JsonTable : public Table {
 public:
  explicit JsonTable(std::string text) : text_(std::move(text)) {}

  void each(const std::function<void(Row&)>& visit) override {
    std::string_view rest = trimmed(without_leading_separators(text_));
    const bool is_array = rest.starts_with('[');
    if (is_array && !rest.ends_with(']'))
      throw FormatError("the JSON array has no end, so the file looks cut short");
    if (is_array) rest = rest.substr(1, rest.size() - 2);
    const bool has_a_record_per_line =
        !is_array && (!rest.starts_with('{') || trimmed(first_line_of(rest)).ends_with('}'));

    Row row{.line = 1};
    const char* counted_up_to = text_.data();
    for (;;) {
      rest = without_leading_separators(trimmed(rest));
      if (rest.empty()) return;
      row.line += std::count(counted_up_to, rest.data(), '\n');
      counted_up_to = rest.data();
      row.entries.assign(header.size(), {});
      row.fault.clear();
      rest.remove_prefix(has_a_record_per_line ? read_line(rest, row) : read_record(rest, row));
      visit(row);
    }
  }

 private:
  static constexpr const char* kInvalid = "it is not a valid JSON object";

  // These two fill `row` from the start of `text`, and return the number of bytes that they used.
  std::size_t read_line(std::string_view text, Row& row) {
    const std::string_view line = first_line_of(text);
    const std::optional<RecordParser> record = parse(line);
    if (record && without_leading_separators(trimmed(line.substr(record->bytes_read))).empty()) {
      fill(*record, row);
    } else {
      row.fault = kInvalid;
    }
    return line.size();
  }

  std::size_t read_record(std::string_view text, Row& row) {
    if (const std::optional<RecordParser> record = parse(text)) {
      fill(*record, row);
      return record->bytes_read;
    }
    // The next record can be found only where records start lines, all with one indentation.
    const std::size_t start = text.data() - text_.data();
    const std::size_t line_start = text_.rfind('\n', start) + 1;
    const std::string indentation = text_.substr(line_start, start - line_start);
    if (!trimmed(indentation).empty() || first_line_of(text).find('{', 1) != std::string::npos) {
      throw FormatError(fmt::format("line {}: the record at column {} is not a valid JSON object",
                                    row.line, indentation.size() + 1));
    }
    row.fault = kInvalid;
    return std::min(text.find('\n' + indentation + '{'), text.size());
  }

  // `text` is a part of `text_`.
  std::optional<RecordParser> parse(std::string_view text) {
    const std::size_t start = text.data() - text_.data();
    for (;;) {
      const std::string_view parsed = patched_.empty() ? text_ : patched_;
      RecordParser record(text, parsed.substr(start, text.size()));
      if (record.parse()) return record;
      if (record.bytes_read == 0 || !hide_non_finite_number(start + record.bytes_read - 1))
        return std::nullopt;
    }
  }

  // Python's json module writes NaN and Infinity, which JSON lacks. If one of them is at `offset`,
  // this shows the parser a number of the same length in its place.
  bool hide_non_finite_number(std::size_t offset) {
    for (const auto& [word, number] : {std::pair("NaN", "0.0"), {"Infinity", "0.000000"}}) {
      const std::size_t size = std::string_view(word).size();
      const std::string& parsed = patched_.empty() ? text_ : patched_;
      if (parsed.compare(offset, size, word) != 0) continue;
      if (patched_.empty()) patched_ = text_;
      patched_.replace(offset, size, number);
      return true;
    }
    return false;
  }

  void fill(const RecordParser& record, Row& row) {
    for (const auto& [name, entry] : record.values) {
      const auto [column, is_new] = columns_.try_emplace(name, header.size());
      if (is_new) header.push_back(name);
      if (header.size() > kMaxFields) {
        throw FormatError(
            fmt::format("with line {} the file has over {} keys; put many numbers in one list",
                        row.line, kMaxFields));
      }
      row.entries.resize(header.size());
      row.entries[column->second] = entry;
    }
  }

  std::string text_;
  std::string patched_;  // `text_` with only finite numbers. Empty until they differ.
  std::map<std::string, std::size_t> columns_;
};

}  // namespace

std::unique_ptr<Table> json_table(std::string& text) {
  std::string_view start = without_leading_separators(text);
  if (start.starts_with('[')) start = without_leading_separators(start.substr(1));
  // JSON under a comment or a title is still taken for JSON, so that the error names that line.
  const std::string_view second_line =
      first_line_of(without_leading_separators(start.substr(first_line_of(start).size())));
  const bool is_json = start.starts_with('{') ||
                       (second_line.starts_with("{\"") && nlohmann::json::accept(second_line));
  if (!is_json) return nullptr;
  return std::make_unique<JsonTable>(std::move(text));
}

}  // namespace headrace
