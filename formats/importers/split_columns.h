#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "formats/importers/manifest_column.h"
#include "formats/importers/table.h"

namespace headrace {

// The columns of a manifest that say which split each row is in: one that holds the splits' names,
// or flags such as is_valid.
class SplitColumns {
 public:
  using RowWalk = std::function<void(const std::function<void(const Table::Row&)>&)>;

  SplitColumns() = default;

  // `main` is the column of the samples' own files.
  SplitColumns(std::span<const ManifestColumn> columns, std::size_t main,
               const RowWalk& for_each_row);

  [[nodiscard]] bool empty() const { return numbers_.empty(); }
  [[nodiscard]] const std::vector<std::size_t>& numbers() const { return numbers_; }

  // Requires !empty().
  [[nodiscard]] std::string split_of(const Table::Row& row) const;

 private:
  std::vector<std::size_t> numbers_;
  std::vector<std::string> flagged_splits_;  // For each column. Empty if they are no flags.
};

}  // namespace headrace
