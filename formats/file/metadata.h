#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "headrace/schema.h"

namespace headrace {

// The file's "metadata" section.
struct Metadata {
  Schema schema;
  std::vector<FieldStats> stats;  // One for each field.

  // The file is share `part`, from 0, of a write that was split into `parts`.
  int part = 0;
  int parts = 1;
};

// Both throw ArgumentError if a field's or class's name is not UTF-8.
std::string to_json(const Metadata& metadata);
std::string to_json(const Schema& schema);

// Makes one Metadata of the files of a dataset.
//
// A list of classes may be megabytes long, and every file repeats it. So only the first file's list
// is parsed, and the others' are compared with it as text.
class MetadataMerger {
 public:
  // Reads the next file's section, for add(). Throws FormatError.
  [[nodiscard]] Metadata parse(std::string_view text);

  // Throws FormatError if the file's fields differ from the first file's.
  void add(Metadata metadata, std::int64_t samples);

  [[nodiscard]] Metadata take_result() { return std::move(whole_); }

 private:
  [[nodiscard]] std::optional<std::string> without_known_classes(std::string_view text);

  Metadata whole_;
  std::int64_t samples_ = 0;
  std::vector<std::string> class_lists_;  // For each field of `whole_`, as JSON.
  bool omitted_classes_ = false;          // Whether the last parse() left out those same lists.
};

}  // namespace headrace
