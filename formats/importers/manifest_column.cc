#include "formats/importers/manifest_column.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <set>
#include <span>
#include <utility>

#include "base/numbers.h"
#include "base/text.h"
#include "formats/importers/annotation_fields.h"
#include "formats/importers/canvas.h"
#include "formats/importers/npy.h"
#include "formats/importers/numerals.h"

namespace headrace {
namespace {

constexpr std::int64_t kFirstExamples = 16;

std::optional<std::int64_t> parse_boolean(std::string_view text) {
  const std::string word = lower_case(text.substr(0, 6));
  if (word == "true") return 1;
  if (word == "false") return 0;
  return std::nullopt;
}

// What Python, pandas, R and JSON write for no value. Four columns of corners give four such words.
bool is_null_word(std::string_view text) {
  constexpr std::string_view kWords[] = {"none", "null", "nan", "na", "n/a", "<na>"};
  constexpr std::size_t kLongest = 24;
  if (text.empty() || text.size() > kLongest) return false;
  const std::size_t end = std::min(text.find(' '), text.size());
  if (std::ranges::count(kWords, lower_case(text.substr(0, end))) == 0) return false;
  return end == text.size() || is_null_word(text.substr(end + 1));
}

// Equal for names that differ only in letter case, or in stray characters at their end.
std::string loosely_spelled(std::string_view name) {
  constexpr std::string_view kStray(".,;\0", 4);
  return case_folded(name.substr(0, name.find_last_not_of(kStray) + 1));
}

// Where the .npy files are that `ids` name without their suffix.
std::optional<FileLocation> locate_arrays(const FileFinder& finder, std::vector<std::string> ids) {
  for (std::string& id : ids) id += ".npy";
  std::optional<FileLocation> location = finder.locate(ids, /*are_masks=*/false);
  if (location) location->suffix = ".npy";
  return location;
}

// A spreadsheet saves the id 007 as 7.
std::optional<FileLocation> locate_padded(const FileFinder& finder, std::vector<std::string> ids) {
  constexpr std::size_t kMaxDigits = 12;  // As in COCO's names.
  for (std::size_t digits = ids[0].size() + 1; digits <= kMaxDigits; ++digits) {
    for (std::string& id : ids) id = padded_with_zeros(std::move(id), digits);
    std::optional<FileLocation> location = finder.locate(ids, /*are_masks=*/false);
    if (!location) continue;
    location->digits = digits;
    return location;
  }
  return std::nullopt;
}

}  // namespace

ManifestColumn::ManifestColumn(std::string name, std::optional<Kind> given)
    : name_(std::move(name)), given_(given), suggested_(kind_suggested(name_)) {}

void ManifestColumn::observe(const Table::Entry& entry, std::int64_t line) {
  const std::string_view text = trimmed(entry.text);
  if (text.empty() || given_ == Kind::kSkip) return;
  ++filled_;
  if (filled_ <= kFirstExamples || std::has_single_bit(static_cast<std::uint64_t>(filled_)))
    examples_.emplace_back(text);
  if (const auto kind = kind_of_file(text)) ++paths_[*kind];
  const bool may_be_classes = given_ ? given_ == Kind::kClass : suggested_ == Kind::kLabel;
  if (may_be_classes && !labels_.contains(text)) labels_.emplace(text, 0);
  const bool is_null = is_null_word(text);
  if (is_null) ++nulls_;
  if (entry.is_string && !given_) {
    if (parse_numeral(text, '.')) ++quoted_numbers_;
    return;
  }
  if (parse_boolean(text)) ++booleans_;
  observe_number(text, line);
  const bool has_role = role_of(given_ ? given_ : suggested_) != Role::kNone;
  if (is_null) return;
  if (text.find_first_of("[(") == 0 || given_ == Kind::kArray || has_role) observe_list(text, line);
}

void ManifestColumn::observe_number(std::string_view text, std::int64_t line) {
  const auto count = [](const std::optional<Numeral>& reading, Numbers& numbers) {
    if (!reading) return;
    ++numbers.count;
    // NaN marks a missing value, so among labels it is a bad row and no sign of floats.
    if (reading->integer || !std::isfinite(reading->value)) ++numbers.whole;
    numbers.has_fraction |= reading->has_fraction;
    numbers.is_padded |= reading->is_padded;
  };
  const std::optional<Numeral> with_point = parse_numeral(text, '.');
  const std::optional<Numeral> with_comma = parse_numeral(text, ',');
  count(with_point, with_point_);
  count(with_comma, with_comma_);
  const bool is_ambiguous =
      with_point && with_comma && with_point->has_fraction != with_comma->has_fraction;
  if (is_ambiguous && ambiguous_number_.line == 0) ambiguous_number_ = {line, std::string(text)};
}

void ManifestColumn::observe_list(std::string_view text, std::int64_t line) {
  const std::optional<NumberList> list = parse_list(text);
  const bool is_empty = list && list->values.empty();
  if (!list || (!is_empty && list_shape_ && list_shape_->size() != list->shape.size())) {
    if (odd_list_line_ == 0) odd_list_line_ = line;
    return;
  }
  ++lists_;
  has_empty_list_ |= is_empty;
  lists_have_fractions_ |= list->has_fraction;
  if (is_empty) return;
  const auto columns = static_cast<std::size_t>(list->shape.back());
  const std::size_t coordinates = role_of(given_ ? given_ : suggested_) == Role::kBoxes ? 4 : 2;
  for (std::size_t at = 0; at < list->values.size(); ++at) {
    if (at % columns < coordinates)
      largest_coordinate_ = std::max(largest_coordinate_, list->values[at]);
  }
  if (!list_shape_) list_shape_ = list->shape;
  for (std::size_t axis = 0; axis < list_shape_->size(); ++axis) {
    if ((*list_shape_)[axis] != list->shape[axis]) (*list_shape_)[axis] = kVariable;
  }
}

bool ManifestColumn::holds_shares() const {
  const bool has_points = field_.role == Role::kBoxes || field_.role == Role::kKeypoints;
  return has_points && lists_have_fractions_ && are_shares(largest_coordinate_);
}

char ManifestColumn::proven_decimal() const {
  if (with_point_.count > with_comma_.count && mostly(with_point_.count)) return '.';
  if (with_comma_.count > with_point_.count && mostly(with_comma_.count)) return ',';
  return 0;
}

char ManifestColumn::choose_decimal(const Context& context) const {
  const bool is_json = context.separator == 0;
  if (is_json) return '.';
  if (context.decimal != 0) return context.decimal;
  if (proven_decimal() != 0) return proven_decimal();
  const bool stays_text = given_ == Kind::kText || given_ == Kind::kClass || kind_of_ids_;
  if (ambiguous_number_.line == 0 || !is_numbers() || stays_text) return '.';
  // Semicolons are what spreadsheets use where the comma is the decimal mark.
  if (context.separator != ';' && ambiguous_number_.text.find(',') == std::string::npos) return '.';
  throw FormatError(
      fmt::format("line {}: in column '{}', {} may have a decimal mark or a mark for thousands. "
                  "Give --decimal point or --decimal comma.",
                  ambiguous_number_.line, name_, ambiguous_number_.text));
}

// The kind of file that at least half of the cells name by their suffix.
std::optional<Kind> ManifestColumn::kind_of_suffixes() const {
  if (kind_of_ids_ == Kind::kArray) return Kind::kArray;  // Its ids stand for names with .npy.
  for (const auto& [kind, count] : paths_) {
    if (2 * count >= filled_) return kind;
  }
  return std::nullopt;
}

bool ManifestColumn::has_urls() const {
  return !examples_.empty() && examples_[0].find("://") != std::string::npos;
}

ManifestColumn::Claim ManifestColumn::claim_to_be_main() const {
  if (given_ == Kind::kImage) return Claim::kGivenAsImages;
  const std::optional<Kind> kind = kind_of_suffixes();
  if (!kind || given_ == Kind::kText || given_ == Kind::kClass) return Claim::kNone;
  if (has_urls()) return Claim::kUrls;
  if (kind != Kind::kImage || given_) return Claim::kOtherFiles;
  return may_name_a_mask(name_) ? Claim::kMasks : Claim::kImages;
}

bool ManifestColumn::is_named_as_files() const {
  const std::string name = lower_case(name_);
  return std::ranges::any_of(std::array{"im", "file", "path", "photo"}, [&](const char* word) {
    return name.find(word) != std::string::npos;
  });
}

bool ManifestColumn::try_as_ids(const FileFinder& finder, const Tree& root) {
  if (given_ || suggested_ || examples_.empty()) return false;
  // Small numbers that repeat are classes or counts, even if images have such names.
  const std::set<std::string> distinct(examples_.begin(), examples_.end());
  const bool is_named_as_ids =
      is_named_as_files() || lower_case(name_).find("id") != std::string::npos;
  if (is_numbers() && !is_named_as_ids && distinct.size() < examples_.size()) return false;
  std::optional<FileLocation> location;
  if (root.has(path_in(examples_[0], root))) {
    location.emplace();
  } else {
    location = finder.locate(examples_, /*are_masks=*/false);
  }
  if (!location) location = locate_arrays(finder, examples_);
  if (!location && is_numbers() && is_named_as_ids) location = locate_padded(finder, examples_);
  if (!location) return false;
  for (const std::string& example : examples_) {
    const std::string path = path_in(example, root, *location);
    if (!root.has(path)) continue;
    const bool is_image =
        kind_of_file(path) == Kind::kImage || starts_as_image(root.open(path)->read_up_to(32));
    const Kind other_kind = kind_of_file(path) == Kind::kArray ? Kind::kArray : Kind::kBytes;
    kind_of_ids_ = is_image ? Kind::kImage : other_kind;
    location_ = std::move(*location);
    return true;
  }
  return false;
}

std::optional<Kind> ManifestColumn::kind_of_paths(const Context& context) const {
  if (kind_of_ids_) return kind_of_ids_;
  const std::optional<Kind> kind = kind_of_suffixes();
  // The addresses that the images once came from are only text.
  if (!kind || (context.has_image && has_urls())) return std::nullopt;
  if (kind == Kind::kImage && context.has_image && may_name_a_mask(name_)) return Kind::kMask;
  if (kind == Kind::kArray && role_of(suggested_) != Role::kNone) return suggested_;
  return kind;
}

Kind ManifestColumn::kind_of_values(Context& context) const {
  const Numbers& numbers = decimal_ == ',' ? with_comma_ : with_point_;
  const bool is_label = suggested_ == Kind::kLabel;
  const bool is_named_as_points = suggested_ == Kind::kBoxes || suggested_ == Kind::kKeypoints;
  if (is_named_as_points && context.has_image && has_no_values()) return *suggested_;
  if (filled_ == 0 && !is_label) return Kind::kText;
  const bool has_only_lists = lists_ > 0 && lists_ + nulls_ == filled_;
  if (has_only_lists && nulls_ > 0) return is_named_as_points ? *suggested_ : Kind::kArray;
  if (mostly(booleans_)) return is_label ? Kind::kLabel : Kind::kInteger;
  if (mostly(numbers.count)) {
    if (is_label && numbers.whole == numbers.count) return Kind::kLabel;
    if (numbers.has_fraction) return Kind::kFloat;
    return numbers.is_padded ? Kind::kText : Kind::kInteger;
  }
  if (is_named_as_points && lists_ > 0) return *suggested_;
  if (has_only_lists) return Kind::kArray;
  if (mostly(lists_)) {
    context.notes.push_back(fmt::format(
        "column '{}' is stored as text, since line {} has no list of numbers like the others",
        name_, odd_list_line_));
    return Kind::kText;
  }
  const bool has_lists_of_words = !examples_.empty() && examples_[0].starts_with('[');
  return is_label && !has_lists_of_words ? Kind::kClass : Kind::kText;
}

// A table may give only the names of files that lie in a folder beside it.
void ManifestColumn::locate_files(Context& context) {
  const auto exists = [&](const std::string& cell) {
    return context.root.has(path_of(cell, context.root));
  };
  if (std::ranges::none_of(examples_, exists))
    location_ = context.finder.locate(examples_, kind_ == Kind::kMask).value_or(FileLocation());
  if (location_.folders.empty()) return;
  context.notes.push_back(fmt::format("column '{}' was taken to name files such as {}", name_,
                                      path_of(examples_[0], context.root)));
}

bool ManifestColumn::has_photographs(const Context& context) const {
  constexpr std::size_t kLookedAt = 4;
  const std::size_t count = std::min(examples_.size(), kLookedAt);
  return std::ranges::any_of(std::span(examples_).first(count), [&](const std::string& cell) {
    const std::string path = path_of(cell, context.root);
    return context.root.has(path) && is_photograph(name_, context.root.read(path));
  });
}

Field ManifestColumn::field_of_npy_files(Context& context) const {
  std::vector<Array> arrays;
  for (const std::string& cell : std::span(examples_).first(std::min(filled_, kFirstExamples))) {
    const std::string path = path_of(cell, context.root);
    if (context.root.has(path)) arrays.push_back(npy_array(context.root.read(path), path));
  }
  if (arrays.empty()) {
    throw FormatError(fmt::format("column '{}': there is no file {}. Give its folder with --root.",
                                  name_, examples_[0]));
  }
  return array_field(name_, arrays, role_of(kind_), given_.has_value());
}

Field ManifestColumn::field_of_lists(const Context& context) const {
  Shape shape = list_shape_.value_or(Shape{kVariable});
  if (role_of(kind_) == Role::kBoxes) {
    Field boxes = Field::boxes(name_);
    // A flat list of eight or more may as well be several boxes.
    const bool has_extra_columns = shape.back() > 4 && (shape.size() > 1 || shape.back() < 8);
    if (has_extra_columns) boxes.shape.back() = shape.back();
    return boxes;
  }
  if (kind_ == Kind::kKeypoints && !list_shape_) return Field::keypoints(name_);
  if (kind_ == Kind::kKeypoints) {
    if (shape.size() < 2 || shape.back() < 2) {
      throw FormatError(fmt::format(
          "column '{0}': write keypoints as [[x, y], ...], or give --type {0}=array", name_));
    }
    std::fill(shape.begin(), shape.end() - 1, kVariable);
    return {name_, FieldType::kArray, DType::kFloat32, shape, Role::kKeypoints};
  }
  if (has_empty_list_ || filled_ - nulls_ < context.rows) shape[0] = kVariable;
  const DType dtype = lists_have_fractions_ ? DType::kFloat64 : DType::kInt64;
  return {name_, FieldType::kArray, dtype, shape, role_of(kind_)};
}

Field ManifestColumn::make_field(Context& context) {
  if (kind_ == Kind::kClass) {
    // Spellings that differ only in how their accents are composed are one class.
    std::vector<std::string> classes;
    std::map<std::string, std::int64_t> by_normal_form;
    for (auto& [spelling, label] : labels_) {
      const auto [entry, is_new] = by_normal_form.emplace(composed(spelling), classes.size());
      if (is_new) classes.push_back(spelling);
      label = entry->second;
    }
    return Field::label(name_, std::move(classes));
  }
  if (const auto plain = field_of(kind_, name_)) return *plain;
  if (names_files_ && kind_of_suffixes() == Kind::kArray) return field_of_npy_files(context);
  return kind_ == Kind::kMask ? Field::mask(name_) : field_of_lists(context);
}

void ManifestColumn::settle(Context& context) {
  decimal_ = choose_decimal(context);
  const std::optional<Kind> by_paths = given_ ? given_ : kind_of_paths(context);
  kind_ = by_paths ? *by_paths : kind_of_values(context);
  const bool may_be_npy =
      kind_ == Kind::kArray || kind_ == Kind::kBoxes || kind_ == Kind::kKeypoints;
  names_files_ = kind_ == Kind::kImage || kind_ == Kind::kPaired || kind_ == Kind::kMask ||
                 kind_ == Kind::kBytes || (may_be_npy && kind_of_suffixes() == Kind::kArray);
  if (names_files_) locate_files(context);
  const bool is_guessed_mask =
      kind_ == Kind::kMask && !given_ && kind_of_suffixes() != Kind::kArray;
  if (is_guessed_mask && has_photographs(context)) {
    kind_ = Kind::kImage;
    note_photograph(name_, context.notes);
  }
  if (context.has_image && !given_) note_what_may_stay_behind(context);
  field_ = make_field(context);
  context.has_image |= kind_ == Kind::kImage;
  note_doubts(context);
}

void ManifestColumn::note_what_may_stay_behind(const Context& context) const {
  if (kind_ == Kind::kArray && may_name_keypoints(name_))
    note_possible_keypoints(name_, context.notes);
  if (kind_ != Kind::kImage || may_name_a_mask(name_) || names_an_image(name_)) return;
  const bool has_files =
      !examples_.empty() && context.root.has(path_of(examples_[0], context.root));
  if (has_files && !has_photographs(context)) note_possible_mask(name_, context.notes);
}

void ManifestColumn::note_doubts(const Context& context) const {
  std::map<std::string, std::string_view> spellings;
  for (const std::string& name : field_.classes) {
    const auto [other, is_new] = spellings.emplace(loosely_spelled(name), name);
    if (is_new) continue;
    context.notes.push_back(fmt::format("column '{}' has both '{}' and '{}', as two classes", name_,
                                        other->second, name));
    break;
  }
  if (mostly(quoted_numbers_) && !names_files_) {
    const bool are_classes = kind_ == Kind::kClass;
    context.notes.push_back(
        fmt::format("column '{0}' has numbers in quotes, which were kept as {1}; for their values "
                    "give --type {0}={2}",
                    name_, are_classes ? "names" : "text", are_classes ? "label" : "float"));
  }
  if (kind_ == Kind::kFloat && decimal_ == ',' && context.separator == ',')
    context.notes.push_back(fmt::format("column '{}' was read with a decimal comma", name_));
  const bool has_extra_columns = kind_ == Kind::kBoxes && field_.shape.back() > 4;
  if (kind_ == Kind::kBoxes && !given_ && (leaves_box_format_open(name_) || has_extra_columns)) {
    context.notes.push_back(fmt::format(
        "column '{0}' was read as x1, y1, x2, y2; for COCO's boxes give --type {0}=xywh", name_));
  }
}

void ManifestColumn::refuse(std::string_view text, std::string_view wanted,
                            std::string_view type) const {
  throw BadSample(
      fmt::format("column '{0}' has '{1}', which is not {2}. Correct it, or give --type {0}={3}.",
                  name_, as_utf8(text.substr(0, 60)), wanted, type));
}

Value ManifestColumn::convert_number(std::string_view text) const {
  if (const auto truth = parse_boolean(text)) return *truth;
  const auto number = parse_numeral(text, decimal_);
  if (!number) refuse(text, "a number", kind_ == Kind::kLabel ? "class" : "text");
  if (kind_ == Kind::kFloat) return number->value;
  if (!number->integer) refuse(text, "a whole number", "float");
  return *number->integer;
}

std::optional<std::int64_t> ManifestColumn::rows_in(std::string_view cell) const {
  const std::string_view text = trimmed(cell);
  const std::optional<NumberList> list = parse_list(is_null_word(text) ? "" : text);
  if (!list) return std::nullopt;
  if (list->values.empty()) return 0;
  const bool is_one_flat_box = field_.role == Role::kBoxes && list->shape.size() == 1;
  return is_one_flat_box ? 1 : list->shape[0];
}

void ManifestColumn::set_boxes(const std::string& boxes) {
  field_.role = Role::kPerObject;
  field_.belongs_to = boxes;
}

Array ManifestColumn::convert_list(std::string_view text) const {
  auto list = parse_list(is_null_word(text) ? "" : text);
  if (!list) refuse(text, "a list of numbers with rows of one length", "text");
  std::vector<double>& values = list->values;
  if (values.empty()) {
    list->shape = field_.shape;
    std::ranges::replace(list->shape, kVariable, 0);
  } else if (field_.role == Role::kBoxes) {
    const std::int64_t columns = field_.shape.back();
    if (list->shape.back() != columns)
      refuse(text, fmt::format("boxes of {} numbers", columns), "array");
    list->shape = {std::ssize(values) / columns, columns};
    for (std::size_t at = 0; at < values.size(); ++at) {
      const bool is_second_corner = at % columns == 2 || at % columns == 3;
      if (!is_second_corner) continue;
      if (kind_ == Kind::kXywh) values[at] += values[at - 2];
      if (values[at] < values[at - 2])
        refuse(text, "x1, y1, x2, y2", kind_ == Kind::kXywh ? "array" : "xywh");
    }
  }
  Array array(field_.dtype, list->shape);
  convert_numbers(DType::kFloat64, values.data(), field_.dtype, array.data(),
                  array.size_bytes() / size_of(field_.dtype));
  return array;
}

Value ManifestColumn::convert(const std::string& text, Tree& root) const {
  if (kind_ == Kind::kText) return text;
  const std::string_view plain = trimmed(text);
  if (field_.type == FieldType::kArray && !names_files_) return convert_list(plain);
  const bool may_have_no_objects = field_.role == Role::kBoxes || field_.role == Role::kKeypoints;
  if (may_have_no_objects && (plain.empty() || is_null_word(plain))) return Array();
  if (plain.empty() && kind_ == Kind::kImage)
    throw BadSample(fmt::format("column '{}' is empty. Fill it in, or remove the row.", name_));
  if (plain.empty()) {
    throw BadSample(
        fmt::format("column '{0}' is empty. Fill it in, or give --type {0}=skip.", name_));
  }
  if (kind_ == Kind::kClass) return labels_.find(plain)->second;
  if (!names_files_) return convert_number(plain);
  if (plain.find("://") != std::string_view::npos && !root.has(std::string(plain))) {
    throw BadSample(fmt::format(
        "column '{}' has a URL. Download the files first, and add a column of their paths.",
        name_));
  }
  const std::string path = path_of(plain, root);
  return field_.type == FieldType::kArray ? npy_array(root.read(path), path) : root.value(path);
}

}  // namespace headrace
