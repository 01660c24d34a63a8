#include "formats/metadata.h"

#include <nlohmann/json.hpp>

#include "base/names.h"
#include "formats/layout.h"
#include "headrace/error.h"

namespace headrace {
namespace {

using nlohmann::json;

constexpr std::string_view kTypes[] = {"integer", "float", "array", "bytes", "text", "image"};
constexpr std::string_view kRoles[] = {"none", "label", "mask", "boxes", "keypoints"};
constexpr std::string_view kCompressions[] = {"none", "lz4"};

void check_stats(const Field& field, const FieldStats& stats) {
  const std::size_t rank = stats.min_shape.size();
  bool sound = stats.max_shape.size() == rank && (rank == 0 || rank == field.shape.size());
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

}  // namespace

std::string_view name_of(FieldType type) { return kTypes[static_cast<int>(type)]; }
std::string_view name_of(Role role) { return kRoles[static_cast<int>(role)]; }
std::string_view name_of(Compression compression) {
  return kCompressions[static_cast<int>(compression)];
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
    return json{{"fields", fields}}.dump();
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
        {word("name"), enum_named<FieldType>("type", word("type"), kTypes),
         dtype_named(word("dtype")), entry.at("shape"),
         enum_named<Role>("role", word("role"), kRoles),
         enum_named<Compression>("compression", word("compression"), kCompressions),
         entry.at("classes")});
    metadata.stats.push_back({entry.at("mean"), entry.at("std"), entry.at("min_shape"),
                              entry.at("max_shape"), entry.at("stored_bytes")});
    check_stats(metadata.schema.back(), metadata.stats.back());
  }
  check_schema(metadata.schema);
  return metadata;
} catch (const std::exception& error) {
  throw FormatError(std::string("its metadata cannot be read (") + error.what() +
                    "). A newer Headrace may open it.");
}

}  // namespace headrace
