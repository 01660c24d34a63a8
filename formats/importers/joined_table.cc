// The tables of several folders as one. As in Hugging Face's imagefolder, the paths in the columns
// file_name and *_file_name count from the folder of their own table.

#include <algorithm>
#include <utility>

#include "formats/importers/table.h"

namespace headrace {
namespace {

class JoinedTable : public Table {
 public:
  explicit JoinedTable(std::vector<TableInFolder> parts) : parts_(std::move(parts)) {
    separator = parts_.front().table->separator;
    for (const TableInFolder& part : parts_) {
      for (const std::string& name : part.table->header) column_named(name);
    }
  }

  void each(const std::function<void(Row&)>& visit) override {
    for (const TableInFolder& part : parts_) {
      part.table->each([&](Row& own) {
        Row row = joined_row(part, own);
        visit(row);
      });
    }
  }

 private:
  // It adds the column if it is new.
  std::size_t column_named(const std::string& name) {
    const std::size_t column = std::ranges::find(header, name) - header.begin();
    if (column == header.size()) header.push_back(name);
    return column;
  }

  Row joined_row(const TableInFolder& part, Row& own) {
    Row row{.line = own.line, .entries = std::vector<Entry>(header.size())};
    if (!own.fault.empty()) row.fault = "in " + part.folder + ' ' + own.fault;
    for (std::size_t i = 0; i < own.entries.size(); ++i) {
      const std::string& name = part.table->header[i];
      Entry& entry = own.entries[i];
      const bool holds_paths = name == "file_name" || name.ends_with("_file_name");
      const bool is_relative = !entry.text.empty() && !entry.text.starts_with('/');
      if (holds_paths && is_relative) entry.text.insert(0, part.folder);
      const std::size_t column = column_named(name);
      row.entries.resize(header.size());
      row.entries[column] = std::move(entry);
    }
    return row;
  }

  std::vector<TableInFolder> parts_;
};

}  // namespace

std::unique_ptr<Table> joined_table(std::vector<TableInFolder> parts) {
  return std::make_unique<JoinedTable>(std::move(parts));
}

}  // namespace headrace
