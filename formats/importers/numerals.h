#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "headrace/array.h"

// Numbers as people, spreadsheets and Python write them.

namespace headrace {

struct Numeral {
  double value = 0;
  std::optional<std::int64_t> integer;  // If it is whole, as "3.0" is.
  bool has_fraction = false;            // In writing.
  bool is_padded = false;               // As "007" is.
};

// `decimal` is '.' or ','. The other of the two, a space or an apostrophe may group the thousands.
// A run of digits that 64 bits cannot hold is no number.
std::optional<Numeral> parse_numeral(std::string_view text, char decimal);

struct NumberList {
  Shape shape;
  std::vector<double> values;
  bool has_fraction = false;
};

// Rectangular lists such as "[[1, 2], [3, 4]]", "(1 2)" or "1;2".
std::optional<NumberList> parse_list(std::string_view text);

}  // namespace headrace
