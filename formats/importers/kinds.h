#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/import.h"

namespace headrace {

// What a column of a manifest, a suffix of a WebDataset or an array of NumPy's is taken for.
enum class Kind : std::uint8_t {
  kImage,
  kMask,
  kLabel,  // A number.
  kClass,  // A name.
  kInteger,
  kFloat,
  kText,
  kBytes,
  kArray,
  kBoxes,
  kXywh,
  kKeypoints,
  kSkip,
};

// What ImportOptions::types says.
std::optional<Kind> kind_given(const ImportOptions& options, const std::string& name);
void check_types(const ImportOptions& options, const std::vector<std::string>& names);

// What such a name usually means: kLabel, kMask, kBoxes or kKeypoints.
std::optional<Kind> kind_suggested(std::string_view name);

Role role_of(std::optional<Kind> kind);

// False for a list, and for one row such as a tokenizer's 1×77.
bool could_be_mask(std::string_view name, const Shape& shape);

// Nothing for the kinds whose field depends on the values, or may be an array.
std::optional<Field> field_of(Kind kind, const std::string& name);

// In lower case, with its dot.
std::string extension_of(std::string_view name);

// By its name: kImage, kArray or kBytes, for the files that need no type to be given.
std::optional<Kind> kind_of_file(std::string_view name);

}  // namespace headrace
