#pragma once

// Settles the fields of a table. Arrow's types leave much open: whether a list always has one
// length, whether the images are grey, whether boxes are corners. Only the rows can show that.

#include <vector>

#include "formats/arrow/field_reader.h"
#include "formats/arrow/table.h"
#include "formats/importers/source.h"

namespace headrace {

struct SurveyedTable {
  std::vector<FieldReader> readers;

  // By how much the first group's rows were larger than its file had let expect, as they are where
  // a dictionary has encoded them.
  std::uint64_t unforeseen_row_bytes = 0;
};

// A conversion looks at every row of the columns that leave something open. Loading in place and a
// dry run must start soon, so they look at a fixed share of a large table, and note that.
// Requires a table that has rows.
[[nodiscard]] SurveyedTable survey_table(const ArrowTable& table, std::vector<Leaf> leaves,
                                         const SourceOptions& options, Notes& notes);

// The table's columns that the readers need.
[[nodiscard]] ColumnNames columns_of(const std::vector<FieldReader>& readers);

}  // namespace headrace
