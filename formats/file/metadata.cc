#include "formats/file/metadata.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/names.h"
#include "base/schema_names.h"
#include "formats/file/layout.h"
#include "headrace/error.h"

namespace headrace {
namespace {

using nlohmann::json;

void check_stats(const Field& field, const FieldStats& stats) {
  const std::size_t rank = stats.min_shape.size();
  bool sound = stats.mean.size() == stats.std.size() && stats.max_shape.size() == rank &&
               (rank == 0 || rank == field.shape.size());
  for (std::size_t i = 0; sound && i < rank; ++i) {
    const std::int64_t least = stats.min_shape[i];
    const std::int64_t most = stats.max_shape[i];
    if (field.shape[i] != kVariable) {
      sound = least == field.shape[i] && most == least;
    } else {
      sound = least >= 0 && least <= most &&
              (field.type != FieldType::kImage || (least > 0 && most <= kMaxPixels));
    }
  }
  if (!sound) throw ArgumentError("the sizes of field '" + field.name + "' contradict each other");
}

std::string describe(const Schema& schema, std::size_t i) {
  if (i >= schema.size()) return "missing";
  const Field& field = schema[i];
  return fmt::format("'{}' ({}, {} [{}], role {}, compression {})", field.name, name_of(field.type),
                     name_of(field.dtype), fmt::join(field.shape, ", "), name_of(field.role),
                     name_of(field.compression));
}

void check_alike(const Schema& first, const Schema& other) {
  if (first == other) return;
  const std::size_t i = std::ranges::mismatch(first, other).in1 - first.begin();
  if (describe(first, i) == describe(other, i)) {
    throw FormatError(
        fmt::format("their classes of '{}' differ, so one label would mean two things. Write it "
                    "again with --classes-from.",
                    first[i].name));
  }
  throw FormatError(fmt::format(
      "its field {} is {}, and the other's is {}. Write both with the same fields and options.", i,
      describe(other, i), describe(first, i)));
}

}  // namespace

void merge_metadata(Metadata& whole, std::int64_t samples, const Metadata& more,
                    std::int64_t more_samples) {
  check_alike(whole.schema, more.schema);
  if (samples == 0) whole.stats = more.stats;
  if (samples == 0 || more_samples == 0) return;
  const double share =
      static_cast<double>(more_samples) / static_cast<double>(samples + more_samples);
  for (std::size_t i = 0; i < whole.stats.size(); ++i) {
    FieldStats& all = whole.stats[i];
    const FieldStats& added = more.stats[i];
    all.stored_bytes += added.stored_bytes;
    for (std::size_t d = 0; d < std::min(all.min_shape.size(), added.min_shape.size()); ++d) {
      all.min_shape[d] = std::min(all.min_shape[d], added.min_shape[d]);
      all.max_shape[d] = std::max(all.max_shape[d], added.max_shape[d]);
    }
    for (std::size_t c = 0; c < std::min(all.mean.size(), added.mean.size()); ++c) {
      const double gap = added.mean[c] - all.mean[c];
      all.mean[c] += share * gap;
      all.std[c] = std::sqrt((1 - share) * (all.std[c] * all.std[c] + share * gap * gap) +
                             share * added.std[c] * added.std[c]);
    }
  }
}

std::string to_json(const Metadata& metadata) {
  json fields = json::array();
  for (std::size_t i = 0; i < metadata.schema.size(); ++i) {
    const Field& field = metadata.schema[i];
    const FieldStats& stats = metadata.stats[i];
    fields.push_back({{"name", field.name},
                      {"type", name_of(field.type)},
                      {"dtype", name_of(field.dtype)},
                      {"shape", field.shape},
                      {"role", name_of(field.role)},
                      {"compression", name_of(field.compression)},
                      {"classes", field.classes},
                      {"mean", stats.mean},
                      {"std", stats.std},
                      {"min_shape", stats.min_shape},
                      {"max_shape", stats.max_shape},
                      {"stored_bytes", stats.stored_bytes}});
  }
  try {
    json root{{"fields", fields}};
    if (metadata.parts > 1) root["part"] = {metadata.part, metadata.parts};
    return root.dump();
  } catch (const json::type_error&) {
    throw ArgumentError("the name of a field or class is not UTF-8; rename it");
  }
}

std::string to_json(const Schema& schema) {
  return to_json(Metadata{schema, std::vector<FieldStats>(schema.size())});
}

Metadata metadata_from_json(std::string_view text) try {
  Metadata metadata;
  const json root = json::parse(text);
  for (const json& entry : root.at("fields")) {
    const auto word = [&](const char* key) { return entry.at(key).get<std::string>(); };
    metadata.schema.push_back(
        {word("name"), enum_named<FieldType>("type", word("type"), kTypeNames),
         dtype_named(word("dtype")), entry.at("shape"),
         enum_named<Role>("role", word("role"), kRoleNames),
         enum_named<Compression>("compression", word("compression"), kCompressionNames),
         entry.at("classes")});
    metadata.stats.push_back({entry.at("mean"), entry.at("std"), entry.at("min_shape"),
                              entry.at("max_shape"), entry.at("stored_bytes")});
    check_stats(metadata.schema.back(), metadata.stats.back());
  }
  if (root.contains("part")) {
    metadata.part = root["part"].at(0);
    metadata.parts = root["part"].at(1);
  }
  check_schema(metadata.schema);
  return metadata;
} catch (const std::exception& error) {
  throw FormatError(std::string("its metadata cannot be read (") + error.what() +
                    "). A newer Headrace may open it.");
}

}  // namespace headrace
