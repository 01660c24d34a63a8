#pragma once

// What Hugging Face's features say of a column beyond its Arrow type.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace headrace {

struct Declaration {
  enum class Kind : std::uint8_t {
    kNone,
    kImage,
    kClassLabel,
    kFile,  // Audio, Video, Pdf and the like. As for an image, a cell has `bytes` and a `path`.
  };

  Kind kind = Kind::kNone;
  std::string mode;  // For an image: the mode of Pillow's that it is converted to, if any.
  std::vector<std::string> classes;

  bool operator==(const Declaration&) const = default;
};

// By the keys that lead to the value, such as "objects.category". Lists add nothing to a name.
using Declarations = std::map<std::string, Declaration>;

// From the JSON in a file's metadata, which may be empty. Throws FormatError, which names `place`.
[[nodiscard]] Declarations parse_declarations(const std::string& json, const std::string& place);

// By a feature's name, in either of its spellings: "ClassLabel" or "class_label".
[[nodiscard]] Declaration::Kind declared_kind_named(std::string name);

}  // namespace headrace
