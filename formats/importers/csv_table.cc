#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "base/text.h"
#include "formats/file/layout.h"
#include "formats/importers/kinds.h"
#include "formats/importers/numerals.h"
#include "formats/importers/table.h"
#include "headrace/error.h"

namespace headrace {
namespace {

constexpr std::size_t kHeadRows = 200;
constexpr std::size_t kNone = std::string_view::npos;

bool is_path(const Table::Entry& entry) { return kind_of_file(trimmed(entry.text)).has_value(); }
bool has_path(const Table::Row& row) { return std::ranges::any_of(row.entries, is_path); }
std::size_t filled(const Table::Row& row) {
  return std::ranges::count_if(row.entries,
                               [](const auto& entry) { return !trimmed(entry.text).empty(); });
}

// RFC 4180, and lenient where a quote is plainly a part of the text.
struct Scanner {
  std::string_view rest;
  char separator;
  std::int64_t line = 1;

  // It passes over blank rows. False at the end.
  bool next(Table::Row& row) {
    do {
      if (rest.empty()) return false;
      row.line = line;
      row.entries.clear();
      row.fault.clear();
      for (bool more = true; more;) {
        std::string text = cell(row);
        if (row.entries.size() <= kMaxFields) row.entries.push_back({std::move(text)});
        more = rest.starts_with(separator);
        rest.remove_prefix(rest.empty() ? 0 : 1);
      }
      ++line;
    } while (filled(row) == 0);
    return true;
  }

 private:
  [[nodiscard]] std::size_t end_of_cell(std::size_t at) const {
    while (at < rest.size() && rest[at] != separator && rest[at] != '\n') ++at;
    return at;
  }

  std::string cell(Table::Row& row) {
    while (rest.starts_with(' ')) rest.remove_prefix(1);
    if (rest.starts_with('"')) {
      std::string text;
      std::size_t at = 1;
      for (; at < rest.size() && (rest[at] != '"' || rest.substr(at, 2) == "\"\""); ++at) {
        text += rest[at];
        at += rest[at] == '"' ? 1 : 0;
      }
      const bool closed = at < rest.size() && !swallows_rows(text);
      if (const std::size_t end = end_of_cell(at + 1);
          closed && trimmed(rest.substr(at + 1, end - at - 1)).empty()) {
        line += std::ranges::count(text, '\n');
        rest.remove_prefix(end);
        return text;
      }
      // Files with tabs are mostly written with no quoting at all.
      if (separator != '\t' && text.find('\n') != kNone)
        row.fault = "a quote is opened and not closed. Double any quote within a cell.";
      if (separator != '\t' && at >= rest.size())
        row.fault = "a quote is opened and not closed. The file may be cut short.";
    }
    const std::string_view text = rest.substr(0, end_of_cell(0));
    rest.remove_prefix(text.size());
    return std::string(trimmed(text));
  }

  // Two stray quotes must not turn the samples between them into one caption.
  [[nodiscard]] bool swallows_rows(std::string text) const {
    if (text.find('\n') == kNone) return false;
    std::erase(text, '"');
    Scanner inner{std::string_view(text).substr(text.find('\n')), separator};
    for (Table::Row row; inner.next(row);) {
      if (row.entries.size() > 1 && has_path(row)) return true;
    }
    return false;
  }
};

// The first rows, as one separator cuts them.
struct Head {
  char separator;
  std::vector<Table::Row> rows;
  std::size_t width = 0;  // The commonest.
  std::size_t at_width = 0;
  std::size_t with_paths = 0;

  Head(std::string_view text, char candidate) : separator(candidate) {
    Scanner scanner{text, separator};
    for (Table::Row row; rows.size() < kHeadRows && scanner.next(row);) rows.push_back(row);
    with_paths = std::ranges::count_if(rows, has_path);
    std::map<std::size_t, std::size_t> widths;
    for (const Table::Row& row : rows)
      widths[row.entries.size()] += with_paths == 0 || has_path(row) ? kHeadRows : 1;
    for (const auto& [each, count] : widths) {
      if (count >= at_width) std::tie(width, at_width) = std::pair(each, count);
    }
  }

  [[nodiscard]] auto rank() const { return std::tuple(with_paths > 0, width > 1, at_width, width); }

  // The rows above the first sample are titles and, unless it has none, the header.
  [[nodiscard]] std::pair<const Table::Row*, const Table::Row*> header_and_first() const {
    auto first = std::ranges::find_if(rows, [&](const Table::Row& row) {
      return with_paths > 0 ? has_path(row) && 2 * row.entries.size() > width
                            : row.entries.size() == width && 2 * filled(row) > width;
    });
    if (first == rows.end()) return {nullptr, rows.data()};
    if (with_paths == 0) return {&*first, nullptr};
    const std::size_t path = std::ranges::find_if(first->entries, is_path) - first->entries.begin();
    const Table::Row* header = nullptr;
    std::pair<bool, std::size_t> best;
    for (auto row = rows.begin(); row != first; ++row) {
      if (path >= row->entries.size() || 2 * filled(*row) <= std::min(width, filled(*first)))
        continue;
      const std::string name = lower_case(row->entries[path].text);
      const auto is_number = [](const auto& entry) {
        return parse_numeral(entry.text, '.').has_value();
      };
      const bool names_paths =
          name.find("path") != kNone || name.find("file") != kNone || name.find("im") == 0;
      const std::pair score(names_paths,
                            filled(*row) - std::ranges::count_if(row->entries, is_number));
      if (score >= best) std::tie(header, best) = std::pair(&*row, score);
    }
    return {header, &*first};
  }
};

class CsvTable : public Table {
 public:
  CsvTable(std::string text, std::vector<std::string>& notes) : text_(std::move(text)) {
    Head head(text_, '\t');
    for (const char candidate : {';', '|', ',', ' '}) {
      if (candidate == ' ' && (head.with_paths > 0 || head.width > 1)) break;
      if (Head other(text_, candidate);
          other.rank() > head.rank() && (candidate != ' ' || other.with_paths > 0))
        head = std::move(other);
    }
    separator = head.separator;
    if (head.rows.empty()) return;
    const auto [names, first] = head.header_and_first();
    const Table::Row& top = names != nullptr ? *names : *first;
    if (top.entries.size() > kMaxFields)
      throw FormatError(fmt::format("line {} has over {} columns; put many numbers in one list",
                                    top.line, kMaxFields));
    if (&top != head.rows.data())
      notes.push_back(fmt::format("all above line {} was taken for a title", top.line));
    first_line_ = top.line + (names != nullptr ? 1 : 0);
    for (const Entry& entry : top.entries) header.emplace_back(trimmed(entry.text));
    if (names == nullptr) name_columns(top);
  }

  void each(const std::function<void(Table::Row&)>& visit) override {
    Scanner scanner{text_, separator};
    const auto is_name = [](const Entry& entry, const std::string& name) {
      return trimmed(entry.text) == name;
    };
    for (Table::Row row; scanner.next(row);) {
      // Where files have been joined, the header comes again.
      if (row.line < first_line_ || std::ranges::equal(row.entries, header, is_name)) continue;
      while (row.entries.size() > header.size() && row.entries.back().text.empty())
        row.entries.pop_back();
      if (row.entries.size() > header.size() && row.fault.empty()) {
        row.fault = fmt::format(
            "it has {} cells for {} columns. Put quotes around a cell that holds the separator.",
            row.entries.size(), header.size());
      }
      row.entries.resize(header.size());
      visit(row);
    }
  }

 private:
  void name_columns(const Table::Row& first) {
    for (std::size_t i = 0; i < header.size(); ++i) {
      const char* name = is_path(first.entries[i]) ? "image" : header[i].empty() ? "" : "label";
      header[i] =
          std::count(header.data(), &header[i], name) == 0 ? name : fmt::format("column{}", i + 1);
    }
  }

  std::string text_;
  std::int64_t first_line_ = 0;
};

}  // namespace

std::unique_ptr<Table> csv_table(std::string text, std::vector<std::string>& notes) {
  return std::make_unique<CsvTable>(std::move(text), notes);
}

}  // namespace headrace
