#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/importers/notes.h"

namespace headrace {

// The rows of a text file, which may be gone through many times. Errors are FormatErrors.
class Table {
 public:
  struct Entry {
    std::string text;        // Empty if it is missing.
    bool is_string = false;  // In JSON, so it is no number whatever it looks like.
  };

  struct Row {
    std::int64_t line = 0;
    std::vector<Entry> entries;  // One for each of `header`.
    std::string fault;           // Why it cannot be read, if so.
  };

  virtual ~Table() = default;
  virtual void each(const std::function<void(Row&)>& visit) = 0;

  // The columns' names. For JSON they grow during the first pass.
  std::vector<std::string> header;
  char separator = 0;  // 0 for JSON.
};

// Whether a cell names a file that exists.
using FileTest = std::function<bool(std::string_view cell)>;

// Finds the separator, and the header below any titles.
std::unique_ptr<Table> csv_table(std::string text, const FileTest& names_a_file, Notes& notes);

// A list with spaces between its cells, with tabs there instead. Nothing if `text` is no such list.
std::optional<std::string> file_list_with_tabs(std::string_view text, const FileTest& names_a_file);

// JSON Lines, or an array of objects. The keys of inner objects are joined by dots. Null if `text`
// is neither; else it is moved from.
std::unique_ptr<Table> json_table(std::string& text);

struct TableInFolder {
  std::string folder;  // With its slash.
  std::unique_ptr<Table> table;
};

// The rows of one or more tables in turn, with their columns matched by name. Each row keeps its
// own line, and its file_name gets its table's folder in front.
std::unique_ptr<Table> joined_table(std::vector<TableInFolder> parts);

}  // namespace headrace
