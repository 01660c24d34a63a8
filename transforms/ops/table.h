#pragma once

// The table of ops. An entry gives an op's name, parameters and documentation, and the function
// that parses its arguments into a node. Configs read the table, and scripts/generate_ops.py writes
// the C++ functions, the Python functions and the manual's list from it.

#include <array>
#include <span>
#include <string_view>

#include "transforms/plan/nodes.h"

namespace headrace {

struct Parameter {
  std::string_view name;

  // "flag", "int", "limit" (an int, where 0 is none), "number", "ints", "numbers", "name",
  // "filter", "policy", "format", "dtype", "value" (numbers or a name), "sizes" (pairs, in one flat
  // list) or "ops".
  std::string_view kind;

  // Such as "0.5", "3/4, 4/3" or "bilinear". Empty for none, and null if the argument is required.
  const char* default_value = nullptr;

  // It carries what an op of another library does and ours does not, and is for the
  // translation of those. The functions, the manual and the descriptions leave it out.
  bool is_internal = false;
};

// What a mask with no fill of its own gets where the image gets `fill`.
inline constexpr Parameter kMaskFill{"mask_fill", "number", "", /*is_internal=*/true};

class ArgumentReader;

struct OpEntry {
  std::string_view name;
  Node::Kind (*parse)(const ArgumentReader&);  // Null for Compose, which has no node.
  std::array<Parameter, 8> parameters;         // The unused ones have no name.
  std::string_view doc;
};

// Each is defined in the file of its name.
std::span<const OpEntry> geometry_ops();
std::span<const OpEntry> detection_ops();
std::span<const OpEntry> warp_ops();
std::span<const OpEntry> colour_ops();
std::span<const OpEntry> policy_ops();
std::span<const OpEntry> erase_ops();
std::span<const OpEntry> container_ops();
std::span<const OpEntry> output_ops();
std::span<const OpEntry> batch_ops();
std::span<const OpEntry> annotation_ops();

struct OpGroup {
  std::string_view title;
  std::span<const OpEntry> ops;
};
std::span<const OpGroup> op_table();

}  // namespace headrace
