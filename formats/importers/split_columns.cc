#include "formats/importers/split_columns.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "formats/importers/splits.h"

namespace headrace {
namespace {

// A column with more different cells than this holds no splits, unless its name says so.
constexpr std::size_t kMaxSplitNames = 8;

bool is_set_flag(std::string_view cell) {
  const std::string word = lower_case(trimmed(cell));
  return word == "1" || word == "1.0" || word == "true" || word == "yes";
}

bool is_flag(std::string_view cell) {
  const std::string word = lower_case(trimmed(cell));
  return is_set_flag(word) || word == "0" || word == "0.0" || word == "false" || word == "no";
}

bool has_a_split_word(const std::string& cell) { return !parse_split(cell).split.empty(); }
bool is_plain_split(const std::string& cell) { return parse_split(cell).is_plain(); }

// The different cells that are not empty, up to one more than kMaxSplitNames.
std::vector<std::string> different_cells(std::size_t column,
                                         const SplitColumns::RowWalk& for_each_row) {
  std::set<std::string> cells;
  for_each_row([&](const Table::Row& row) {
    if (!row.fault.empty() || cells.size() > kMaxSplitNames) return;
    const std::string_view cell = trimmed(row.entries[column].text);
    if (!cell.empty()) cells.emplace(cell);
  });
  return {cells.begin(), cells.end()};
}

bool holds_split_names(const ManifestColumn& column, std::size_t number,
                       const SplitColumns::RowWalk& for_each_row) {
  constexpr std::string_view kUsualNames[] = {"subset",  "set",   "partition", "data set",
                                              "dataset", "phase", "usage"};
  const std::vector<std::string>& examples = column.examples();
  if (examples.empty() || column.names_files() || column.field().role == Role::kLabel) return false;
  const std::string name = lower_case(column.name());
  if (std::ranges::count(kUsualNames, name) > 0 && std::ranges::all_of(examples, is_plain_split))
    return true;
  if (name == "partition" && std::ranges::all_of(examples, [](const std::string& cell) {
        return cell == "0" || cell == "1" || cell == "2";  // As in CelebA.
      })) {
    return true;
  }
  if (!std::ranges::all_of(examples, has_a_split_word)) return false;
  // Captions may all speak of a train, so one cell must be the word alone.
  const std::vector<std::string> cells = different_cells(number, for_each_row);
  std::set<std::string> splits;
  for (const std::string& cell : cells) splits.insert(parse_split(cell).split);
  return cells.size() <= kMaxSplitNames && splits.size() > 1 && !splits.contains("") &&
         std::ranges::any_of(cells, is_plain_split);
}

// A column named only "train" may be one of several classes, so the name must start with "is".
bool holds_split_flags(const ManifestColumn& column, std::size_t number,
                       const SplitColumns::RowWalk& for_each_row) {
  const SplitName name = parse_split(column.name());
  if (name.split.empty() || name.rest != "is") return false;
  if (column.is_empty() || column.field().role == Role::kLabel) return false;
  const std::vector<std::string> cells = different_cells(number, for_each_row);
  return std::ranges::all_of(cells, is_flag) && std::ranges::any_of(cells, is_set_flag) &&
         !std::ranges::all_of(cells, is_set_flag);
}

}  // namespace

SplitColumns::SplitColumns(std::span<const ManifestColumn> columns, std::size_t main,
                           const RowWalk& for_each_row) {
  for (std::size_t i = 0; i < columns.size() && empty(); ++i) {
    if (i != main && lower_case(columns[i].name()) == "split") numbers_ = {i};
  }
  for (std::size_t i = 0; i < columns.size() && empty(); ++i) {
    if (i != main && holds_split_names(columns[i], i, for_each_row)) numbers_ = {i};
  }
  if (!empty()) return;
  for (std::size_t i = 0; i < columns.size(); ++i) {
    if (i == main || !holds_split_flags(columns[i], i, for_each_row)) continue;
    numbers_.push_back(i);
    flagged_splits_.push_back(parse_split(columns[i].name()).split);
  }
}

std::string SplitColumns::split_of(const Table::Row& row) const {
  if (flagged_splits_.empty()) return std::string(trimmed(row.entries[numbers_[0]].text));
  for (std::size_t i = 0; i < numbers_.size(); ++i) {
    if (is_set_flag(row.entries[numbers_[i]].text)) return flagged_splits_[i];
  }
  return std::ranges::count(flagged_splits_, kTrainSplit) > 0 ? "test" : "train";
}

}  // namespace headrace
