#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <memory>
#include <nlohmann/json.hpp>

#include "formats/reader.h"
#include "headrace/dataset.h"
#include "tools/commands.h"

namespace headrace {
namespace {

nlohmann::ordered_json as_json(const Dataset& dataset) {
  nlohmann::ordered_json fields;
  for (const Field& field : dataset.schema()) {
    const FieldStats& stats = dataset.stats(field.name);
    fields.push_back({{"name", field.name},
                      {"type", name_of(field.type)},
                      {"dtype", name_of(field.dtype)},
                      {"shape", field.shape},
                      {"role", name_of(field.role)},
                      {"compression", name_of(field.compression)},
                      {"bytes", stats.stored_bytes},
                      {"min_shape", stats.min_shape},
                      {"max_shape", stats.max_shape},
                      {"mean", stats.mean},
                      {"std", stats.std},
                      {"classes", field.classes}});
  }
  return {{"path", dataset.path().string()},
          {"samples", dataset.size()},
          {"bytes", Reader::of(dataset).file_size()},
          {"content_hash", fmt::format("{:016x}", dataset.content_hash())},
          {"fields", fields},
          {"classes", dataset.classes()}};
}

std::string shape_text(const Field& field, const FieldStats& stats) {
  std::vector<std::string> extents;
  for (std::size_t i = 0; i < field.shape.size(); ++i) {
    if (stats.min_shape.empty()) {
      extents.push_back(field.shape[i] == kVariable ? "any" : std::to_string(field.shape[i]));
    } else {
      extents.push_back(std::to_string(stats.min_shape[i]));
      if (stats.max_shape[i] != stats.min_shape[i])
        extents.back() += fmt::format("..{}", stats.max_shape[i]);
    }
  }
  return extents.empty() ? "" : fmt::format(" [{}]", fmt::join(extents, ", "));
}

void print_text(const Dataset& dataset) {
  fmt::print("{}: {} samples, {:.1f} MB, content hash {:016x}\n",
             printable(dataset.path().string()), dataset.size(),
             static_cast<double>(Reader::of(dataset).file_size()) / 1e6, dataset.content_hash());
  for (const Field& field : dataset.schema()) {
    const FieldStats& stats = dataset.stats(field.name);
    fmt::print("  {}: {}, {}{}{}, {:.1f} MB\n", printable(field.name), name_of(field.type),
               name_of(field.dtype), shape_text(field, stats),
               field.compression == Compression::kLz4 ? ", lz4" : "",
               static_cast<double>(stats.stored_bytes) / 1e6);
    if (!stats.mean.empty())
      fmt::print("    mean {:.4f}; std {:.4f}\n", fmt::join(stats.mean, ", "),
                 fmt::join(stats.std, ", "));
    if (field.classes.empty()) continue;
    const auto shown =
        std::span(field.classes).first(std::min<std::size_t>(field.classes.size(), 10));
    fmt::print("    {} classes: {}{}\n", field.classes.size(),
               printable(fmt::to_string(fmt::join(shown, ", "))),
               shown.size() < field.classes.size() ? ", ..." : "");
  }
}

}  // namespace

void add_info(CLI::App& app) {
  const auto file = std::make_shared<std::vector<std::string>>();
  CLI::App& command = *app.add_subcommand("info", "Describe a Headrace file");
  command.footer("Example: headrace info train.hr --json");
  command.add_option("FILE", *file, "The dataset: files, their folder or a pattern")->required();
  const CLI::Option* json = command.add_flag("--json")->description("Print JSON");
  command.callback([file, json] {
    const Dataset dataset(std::vector<std::filesystem::path>(file->begin(), file->end()));
    if (*json) {
      print_json(as_json(dataset));
    } else {
      print_text(dataset);
    }
  });
}

}  // namespace headrace
