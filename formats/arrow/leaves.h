#pragma once

// How a table's columns fall into the values of fields. A struct gives a value for each member,
// and so does a list of structs: `objects` gives `objects.bbox` and `objects.category`.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "formats/arrow/cells.h"
#include "formats/arrow/declarations.h"
#include "formats/importers/notes.h"
#include "headrace/import.h"

namespace headrace {

struct Leaf {
  enum class Form : std::uint8_t {
    kNumbers,  // One, or lists of them.
    kText,
    kJson,  // Lists or structs that hold text, and whatever has been given the type "text".
    kBytes,
    kFile,  // A struct of `bytes` and a `path`.
  };

  std::string name;
  std::vector<std::string> keys;  // The column, and then a member of each struct.
  Form form = Form::kNumbers;
  DType dtype = DType::kInt64;  // For kNumbers.
  int depth = 0;                // The number of lists around it.
  Declaration declared;
  std::string refusal;  // If not empty, why the functions below cannot read its cells.
};

// Without those of the type "skip". Throws ArgumentError for a name in the option `types` that none
// has.
[[nodiscard]] std::vector<Leaf> leaves_of(const std::vector<CellType>& columns,
                                          const Declarations& declarations,
                                          const ImportOptions& options, Notes& notes);

// For kNumbers, the value that a null cell is given. Nothing if it makes its row a bad sample.
[[nodiscard]] std::optional<Array> stand_in_for_null(const Leaf& leaf);

// Such as "field 'text' has null cells, stored as empty text".
[[nodiscard]] std::string note_on_nulls(const Leaf& leaf);

// The functions below take a whole row. They give nothing for a null cell, and throw BadSample.

[[nodiscard]] bool is_null(const Leaf& leaf, const ArrowCell& row);

// For kNumbers. An empty list has the shape {0}, however many lists it might have held.
[[nodiscard]] std::optional<Array> read_numbers(const Leaf& leaf, const ArrowCell& row);

// For kText and kJson.
[[nodiscard]] std::optional<std::string> read_text(const Leaf& leaf, const ArrowCell& row);

// For kBytes and kFile. A cell that has only a path is read from there, if `may_follow_path`.
[[nodiscard]] std::optional<Bytes> read_bytes(const Leaf& leaf, const ArrowCell& row,
                                              bool may_follow_path);

// For kFile. These two do not throw.
[[nodiscard]] std::string file_name_in(const Leaf& leaf, const ArrowCell& row);
[[nodiscard]] bool has_only_path(const Leaf& leaf, const ArrowCell& row);

}  // namespace headrace
