#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "headrace/dataset.h"
#include "headrace/schema.h"

namespace headrace {

// The file's "metadata" section.
struct Metadata {
  Schema schema;
  std::vector<FieldStats> stats;  // One for each field.

  // Which share of its source the file holds.
  int part = 0;
  int parts = 1;
};

// Both throw ArgumentError if a field's or class's name is not UTF-8.
std::string to_json(const Metadata& metadata);
std::string to_json(const Schema& schema);

// Makes `whole` describe the samples of `more` too. Throws FormatError if their fields differ.
void merge_metadata(Metadata& whole, std::int64_t samples, const Metadata& more,
                    std::int64_t more_samples);

// Throws FormatError.
Metadata metadata_from_json(std::string_view text);

}  // namespace headrace
