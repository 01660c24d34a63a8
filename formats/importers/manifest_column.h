#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formats/importers/kinds.h"
#include "formats/importers/table.h"
#include "formats/importers/tree.h"

namespace headrace {

// One column of a manifest. It sees every entry, is settled as a field, and then converts them.
class ManifestColumn {
 public:
  // What the columns know together.
  struct Context {
    Tree& root;
    char separator;
    char decimal;  // 0 if nothing has shown it.
    std::vector<std::string>& notes;
    std::int64_t rows;
    bool has_image = false;
  };

  ManifestColumn(std::string name, std::optional<Kind> given);

  void observe(const Table::Entry& entry, std::int64_t line);

  // The decimal mark that its numbers prove, or 0.
  [[nodiscard]] char proven_decimal() const;

  // Throws FormatError if the column is ambiguous.
  void settle(Context& context);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] bool is_empty() const { return filled_ == 0; }
  [[nodiscard]] bool is_numbers() const { return mostly(numbers_[0].count); }
  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] const Field& field() const { return field_; }
  [[nodiscard]] bool names_files() const { return names_files_; }
  [[nodiscard]] bool has_paths() const;

  // Throws BadSample.
  [[nodiscard]] Value convert(const std::string& text, Tree& root) const;

  // As the root has it, with slashes.
  [[nodiscard]] static std::string path_in(const std::string& text, const Tree& root);

 private:
  struct Example {
    std::int64_t line = 0;
    std::string text;
  };
  struct Numbers {
    std::int64_t count = 0;
    std::int64_t whole = 0;
    bool has_fraction = false;
    bool is_padded = false;
  };

  void observe_number(std::string_view text, std::int64_t line);
  void observe_list(std::string_view text, std::int64_t line);
  [[nodiscard]] bool mostly(std::int64_t count) const { return 2 * count > filled_; }
  [[nodiscard]] char choose_decimal(const Context& context) const;
  [[nodiscard]] std::optional<Kind> kind_of_paths(const Context& context) const;
  [[nodiscard]] Kind kind_of_values(Context& context) const;
  [[nodiscard]] Field make_field(Context& context) const;
  void note_doubts(const Context& context) const;
  [[nodiscard]] Value convert_number(std::string_view text) const;
  [[nodiscard]] Array convert_list(std::string_view text) const;
  [[noreturn]] void refuse(std::string_view text, std::string_view wanted,
                           std::string_view type) const;

  std::string name_;
  std::optional<Kind> given_;
  std::optional<Kind> suggested_;

  std::int64_t filled_ = 0;
  std::vector<std::string> first_;       // Its first few entries.
  std::array<std::int64_t, 3> files_{};  // Images, arrays and bytes.
  std::array<Numbers, 2> numbers_;       // With a point, and with a comma.
  Example ambiguous_;
  std::int64_t booleans_ = 0;
  std::int64_t quoted_numbers_ = 0;
  std::set<std::string> classes_;
  std::int64_t lists_ = 0;
  Example odd_list_;
  std::optional<Shape> shape_;
  bool has_empty_list_ = false;
  bool has_fraction_ = false;

  Kind kind_ = Kind::kSkip;
  Field field_;
  bool names_files_ = false;
  char decimal_ = '.';
};

}  // namespace headrace
