// A table with a row for each sample: paths, and labels, numbers, captions or boxes.

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/context.h"
#include "base/names.h"
#include "base/text.h"
#include "formats/importers/manifest_column.h"
#include "formats/importers/option_values.h"
#include "formats/importers/source.h"
#include "formats/importers/text_file.h"

namespace headrace {
namespace {

class Manifest {
 public:
  Manifest(const Place& place, std::shared_ptr<Tree> root, const ImportOptions& options,
           std::vector<std::string>& notes)
      : shown_(place.shown()), root_(std::move(root)), split_(options.split) {
    std::string text = decode_text(place.tree->read(place.file), notes);
    table_ = json_table(text);
    if (!table_) table_ = csv_table(std::move(text), notes);
    find_corners();
    each([&](const Table::Row& row) {
      add_columns(options);
      ++all_rows_;
      if (is_chosen(row)) ++rows_;
      for (std::size_t i = 0; i < row.entries.size() && row.fault.empty(); ++i)
        columns_[i].observe(row.entries[i], row.line);
    });
    add_columns(options);
  }

  [[nodiscard]] std::int64_t rows() const { return rows_; }
  [[nodiscard]] bool has_splits() const { return split_column().has_value(); }

  // Empty if this is no manifest.
  Schema settle(const ImportOptions& options, std::vector<std::string>& notes) {
    ManifestColumn::Context context{*root_, table_->separator, decimal(options), notes, all_rows_};
    const bool has_paths = std::ranges::any_of(columns_, &ManifestColumn::has_paths);
    for (std::size_t i = 0; i < columns_.size(); ++i) {
      if (is_left_out(i, notes)) continue;
      try {
        columns_[i].settle(context);
      } catch (const FormatError&) {
        if (has_paths || !options.types.empty()) throw;
      }
      if (columns_[i].kind() != Kind::kSkip) order_.push_back(i);
    }
    const auto first = std::ranges::min_element(order_, {}, [&](std::size_t i) {
      return columns_[i].kind() == Kind::kImage ? 0 : columns_[i].names_files() ? 1 : 2;
    });
    if (first == order_.end() || (!columns_[*first].names_files() && options.types.empty()))
      return {};
    std::rotate(order_.begin(), first, first + 1);
    std::vector<std::string> names;
    names.reserve(columns_.size());
    for (const ManifestColumn& column : columns_) names.push_back(column.name());
    check_types(options, names);
    Schema schema;
    for (const std::size_t i : order_) schema.push_back(columns_[i].field());
    return schema;
  }

  void read(std::int64_t begin, std::int64_t end, const SampleSink& sink) {
    const auto each_wanted = [&](const std::function<void(const Table::Row&)>& visit) {
      std::int64_t index = 0;
      each([&](const Table::Row& row) {
        if (!is_chosen(row)) return;
        if (index >= begin && index < end) visit(row);
        ++index;
      });
    };
    if (!std::filesystem::is_directory(root_->path() / ".")) {
      each_wanted([&](const Table::Row& row) {
        for (const std::size_t i : order_) {
          if (columns_[i].names_files())
            root_->want(ManifestColumn::path_in(row.entries[i].text, *root_));
        }
      });
    }
    each_wanted([&](const Table::Row& row) {
      const bool named = columns_[order_[0]].names_files();
      sink(named ? ManifestColumn::path_in(row.entries[order_[0]].text, *root_) : "",
           [&] { return sample_of(row); });
    });
  }

 private:
  // Four columns for the corners of one box become one.
  void find_corners() {
    using Names = std::array<std::string_view, 4>;
    for (const Names& names :
         {Names{"xmin", "ymin", "xmax", "ymax"}, Names{"x_min", "y_min", "x_max", "y_max"},
          Names{"x1", "y1", "x2", "y2"}}) {
      corners_.clear();
      for (const std::string_view name : names) {
        if (const auto column = column_named(name)) corners_.push_back(*column);
      }
      if (corners_.size() == 4 && !column_named("x3") && !column_named("boxes")) return;
    }
    corners_.clear();
  }

  void each(const std::function<void(const Table::Row&)>& visit) {
    table_->each([&](Table::Row& row) {
      std::string box;
      for (const std::size_t corner : corners_) box += row.entries[corner].text + ' ';
      std::ranges::replace(box, ',', '.');
      if (!corners_.empty()) row.entries[corners_[0]].text = box;
      visit(row);
    });
  }

  void add_columns(const ImportOptions& options) {
    for (std::size_t i = columns_.size(); i < table_->header.size(); ++i) {
      std::string name = !corners_.empty() && i == corners_[0] ? "boxes" : table_->header[i];
      if (name.empty()) name = fmt::format("column{}", i + 1);
      columns_.emplace_back(name, kind_given(options, name));
    }
  }

  [[nodiscard]] std::optional<std::size_t> column_named(std::string_view name) const {
    const auto found = std::ranges::find(table_->header, name, lower_case);
    if (found == table_->header.end()) return std::nullopt;
    return found - table_->header.begin();
  }

  [[nodiscard]] std::optional<std::size_t> split_column() const { return column_named("split"); }

  [[nodiscard]] bool is_chosen(const Table::Row& row) const {
    if (split_.empty() || !row.fault.empty()) return true;
    const auto column = split_column();
    return column && lower_case(trimmed(row.entries[*column].text)) == lower_case(split_);
  }

  [[nodiscard]] bool is_left_out(std::size_t i, std::vector<std::string>& notes) const {
    if (!corners_.empty() && std::count(corners_.begin() + 1, corners_.end(), i) > 0) return true;
    if (!split_.empty() && i == split_column()) return true;
    if (!table_->header[i].empty()) return false;
    const bool is_index = i == 0 && columns_[i].is_numbers();  // As pandas writes it.
    if (is_index) notes.emplace_back("left out: the first column, which has no name");
    return is_index || columns_[i].is_empty();
  }

  // What the user says, or else what all columns that prove one agree on.
  [[nodiscard]] char decimal(const ImportOptions& options) const {
    if (!options.decimal.empty())
      return index_named("decimal mark", options.decimal, kDecimalNames) == 0 ? '.' : ',';
    const auto proven = [&](char mark) {
      return std::ranges::count(columns_, mark, &ManifestColumn::proven_decimal) > 0;
    };
    return proven('.') == proven(',') ? '\0' : proven('.') ? '.' : ',';
  }

  [[nodiscard]] Sample sample_of(const Table::Row& row) const try {
    if (!row.fault.empty()) throw BadSample(row.fault);
    Sample sample;
    for (const std::size_t i : order_)
      sample.push_back(columns_[i].convert(row.entries[i].text, *root_));
    return sample;
  } catch (const BadSample& fault) {
    throw BadSample(fmt::format("{}, line {}: {}", shown_, row.line, fault.what()));
  }

  std::string shown_;
  std::shared_ptr<Tree> root_;
  std::string split_;
  std::unique_ptr<Table> table_;
  std::vector<std::size_t> corners_;
  std::vector<ManifestColumn> columns_;
  std::vector<std::size_t> order_;  // Of the columns that become fields.
  std::int64_t all_rows_ = 0;
  std::int64_t rows_ = 0;  // In the split.
};

}  // namespace

std::optional<ImportSource> open_manifest(const Place& place, const std::shared_ptr<Tree>& root,
                                          const ImportOptions& options) {
  if (!looks_like_text(place.tree->open(place.file)->read_up_to(4096))) return std::nullopt;
  ImportSource source{.description = "the manifest " + place.shown(),
                      .takes = {"root", "types", "decimal"}};
  std::shared_ptr<Manifest> manifest;
  try {
    manifest = std::make_shared<Manifest>(place, root, options, source.notes);
    source.schema = manifest->settle(options, source.notes);
  } catch (const Error&) {
    rethrow_at(place.shown());
  }
  if (source.schema.empty()) return std::nullopt;
  if (manifest->has_splits()) source.takes.emplace_back("split");
  source.units = manifest->rows();
  source.read = [manifest](std::int64_t begin, std::int64_t end, const SampleSink& sink) {
    manifest->read(begin, end, sink);
  };
  if (std::ranges::count(source.schema, Role::kLabel, &Field::role) == 0 &&
      source.schema.size() > 1)
    source.notes.emplace_back("no column is a label; --type NAME=label or NAME=class makes one");
  return source;
}

}  // namespace headrace
