#include "formats/importers/manifest_column.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/numbers.h"
#include "base/text.h"
#include "formats/codecs/image.h"
#include "formats/importers/npy.h"
#include "formats/importers/numerals.h"

namespace headrace {
namespace {

constexpr std::size_t kExamples = 16;
constexpr Kind kFileKinds[] = {Kind::kImage, Kind::kArray, Kind::kBytes};

std::optional<std::int64_t> parse_boolean(std::string_view text) {
  const std::string word = lower_case(text.substr(0, 6));
  return word == "true" ? 1 : word == "false" ? std::optional<std::int64_t>(0) : std::nullopt;
}

}  // namespace

ManifestColumn::ManifestColumn(std::string name, std::optional<Kind> given)
    : name_(std::move(name)), given_(given), suggested_(kind_suggested(name_)) {}

void ManifestColumn::observe(const Table::Entry& entry, std::int64_t line) {
  const std::string_view text = trimmed(entry.text);
  if (text.empty() || given_ == Kind::kSkip) return;
  ++filled_;
  if (first_.size() < kExamples) first_.emplace_back(text);
  if (const auto kind = kind_of_file(text))
    ++files_[std::ranges::find(kFileKinds, *kind) - kFileKinds];
  if (given_ ? given_ == Kind::kClass : suggested_ == Kind::kLabel) classes_.emplace(text);
  if (entry.is_string && !given_) {
    quoted_numbers_ += parse_numeral(text, '.') ? 1 : 0;
    return;
  }
  booleans_ += parse_boolean(text) ? 1 : 0;
  observe_number(text, line);
  if (text.find_first_of("[(") == 0 || given_ == Kind::kArray ||
      role_of(given_ ? given_ : suggested_) != Role::kNone)
    observe_list(text, line);
}

void ManifestColumn::observe_number(std::string_view text, std::int64_t line) {
  const std::optional<Numeral> readings[] = {parse_numeral(text, '.'), parse_numeral(text, ',')};
  for (const int i : {0, 1}) {
    if (!readings[i]) continue;
    ++numbers_[i].count;
    numbers_[i].whole += readings[i]->integer ? 1 : 0;
    numbers_[i].has_fraction |= readings[i]->has_fraction;
    numbers_[i].is_padded |= readings[i]->is_padded;
  }
  if (ambiguous_.line == 0 && readings[0] && readings[1] &&
      readings[0]->has_fraction != readings[1]->has_fraction)
    ambiguous_ = {line, std::string(text)};
}

void ManifestColumn::observe_list(std::string_view text, std::int64_t line) {
  const auto list = parse_list(text);
  const bool is_empty = list && list->values.empty();
  if (!list || (!is_empty && shape_ && shape_->size() != list->shape.size())) {
    if (odd_list_.line == 0) odd_list_.line = line;
    return;
  }
  ++lists_;
  has_empty_list_ |= is_empty;
  has_fraction_ |= list->has_fraction;
  if (is_empty) return;
  if (!shape_) shape_ = list->shape;
  for (std::size_t axis = 0; axis < shape_->size(); ++axis) {
    if ((*shape_)[axis] != list->shape[axis]) (*shape_)[axis] = kVariable;
  }
}

char ManifestColumn::proven_decimal() const {
  const auto [point, comma] = std::pair(numbers_[0].count, numbers_[1].count);
  return point == comma || !mostly(std::max(point, comma)) ? '\0' : point > comma ? '.' : ',';
}

char ManifestColumn::choose_decimal(const Context& context) const {
  if (context.separator == 0) return '.';
  if (context.decimal != 0) return context.decimal;
  if (proven_decimal() != 0) return proven_decimal();
  if (ambiguous_.line == 0 || !mostly(numbers_[0].count) || given_ == Kind::kText ||
      given_ == Kind::kClass)
    return '.';
  // Semicolons are what spreadsheets use where the comma is the decimal mark.
  if (context.separator != ';' && ambiguous_.text.find(',') == std::string::npos) return '.';
  throw FormatError(
      fmt::format("line {}: in column '{}', {} may have a decimal mark or a mark for thousands. "
                  "Give --decimal point or --decimal comma.",
                  ambiguous_.line, name_, ambiguous_.text));
}

bool ManifestColumn::has_paths() const {
  return std::ranges::any_of(files_,
                             [&](std::int64_t count) { return count > 0 && 2 * count >= filled_; });
}

std::optional<Kind> ManifestColumn::kind_of_paths(const Context& context) const {
  const auto exists = [&](const std::string& text) {
    return context.root.has(path_in(text, context.root));
  };
  if (has_paths()) {
    // The addresses that the images once came from are only text.
    if (context.has_image && first_[0].find("://") != std::string::npos) return std::nullopt;
    const Kind kind = kFileKinds[std::ranges::max_element(files_) - files_.begin()];
    if (kind == Kind::kImage)
      return context.has_image && (suggested_ == Kind::kMask || suggested_ == Kind::kLabel)
                 ? Kind::kMask
                 : kind;
    return kind == Kind::kArray && role_of(suggested_) != Role::kNone ? *suggested_ : kind;
  }
  if (context.has_image || first_.empty() || !exists(first_[0])) return std::nullopt;
  const Bytes start = context.root.open(path_in(first_[0], context.root))->read_up_to(16);
  return image_suffix(start).empty() ? Kind::kBytes : Kind::kImage;
}

Kind ManifestColumn::kind_of_values(Context& context) const {
  const Numbers& numbers = numbers_[decimal_ == ',' ? 1 : 0];
  const bool is_label = suggested_ == Kind::kLabel;
  if (filled_ == 0 && !is_label) return Kind::kText;
  if (mostly(booleans_)) return is_label ? Kind::kLabel : Kind::kInteger;
  if (mostly(numbers.count)) {
    if (is_label && numbers.whole == numbers.count) return Kind::kLabel;
    return numbers.has_fraction ? Kind::kFloat : numbers.is_padded ? Kind::kText : Kind::kInteger;
  }
  if ((suggested_ == Kind::kBoxes || suggested_ == Kind::kKeypoints) && lists_ > 0)
    return *suggested_;
  if (lists_ == filled_ && lists_ > 0) return Kind::kArray;
  if (mostly(lists_)) {
    context.notes.push_back(fmt::format(
        "column '{}' is stored as text, since line {} has no list of numbers like the others",
        name_, odd_list_.line));
    return Kind::kText;
  }
  return is_label && (first_.empty() || !first_[0].starts_with('[')) ? Kind::kClass : Kind::kText;
}

Field ManifestColumn::make_field(Context& context) const {
  if (kind_ == Kind::kClass) return Field::label(name_, {classes_.begin(), classes_.end()});
  if (const auto plain = field_of(kind_, name_)) return *plain;
  if (mostly(files_[1]) && kind_ != Kind::kXywh) {
    std::vector<Array> examples;
    for (const std::string& text : first_) {
      const std::string path = path_in(text, context.root);
      if (context.root.has(path)) examples.push_back(npy_array(context.root.read(path), path));
    }
    if (examples.empty())
      throw FormatError(fmt::format(
          "column '{}': there is no file {}. Give its folder with --root.", name_, first_[0]));
    return array_field(name_, examples, role_of(kind_), given_.has_value());
  }
  if (kind_ == Kind::kMask) return Field::mask(name_);
  if (role_of(kind_) == Role::kBoxes) return Field::boxes(name_);
  Shape shape = shape_.value_or(Shape{kVariable});
  if (kind_ == Kind::kKeypoints) {
    if (shape.size() < 2 || shape.back() < 2)
      throw FormatError(fmt::format(
          "column '{0}': write keypoints as [[x, y], ...], or give --type {0}=array", name_));
    std::fill(shape.begin(), shape.end() - 1, kVariable);
    return {name_, FieldType::kArray, DType::kFloat32, shape, Role::kKeypoints};
  }
  if (has_empty_list_ || filled_ < context.rows) shape[0] = kVariable;
  return Field::array(name_, has_fraction_ ? DType::kFloat64 : DType::kInt64, shape);
}

void ManifestColumn::settle(Context& context) {
  decimal_ = choose_decimal(context);
  const auto by_paths = given_ ? given_ : kind_of_paths(context);
  kind_ = by_paths ? *by_paths : kind_of_values(context);
  field_ = make_field(context);
  names_files_ = field_.type == FieldType::kImage || kind_ == Kind::kBytes ||
                 (field_.type == FieldType::kArray && mostly(files_[1]));
  context.has_image |= kind_ == Kind::kImage;
  note_doubts(context);
}

void ManifestColumn::note_doubts(const Context& context) const {
  std::map<std::string, std::string_view> spellings;
  for (const std::string& name : field_.classes) {
    const auto [other, is_new] = spellings.emplace(lower_case(name), name);
    if (is_new) continue;
    context.notes.push_back(fmt::format("column '{}' has both '{}' and '{}', as two classes", name_,
                                        other->second, name));
    break;
  }
  if (mostly(quoted_numbers_)) {
    context.notes.push_back(
        fmt::format("column '{0}' has numbers in quotes, which were kept as {1}; for their values "
                    "give --type {0}={2}",
                    name_, kind_ == Kind::kClass ? "names" : "text",
                    kind_ == Kind::kClass ? "label" : "float"));
  }
  if (kind_ == Kind::kFloat && decimal_ == ',' && context.separator == ',')
    context.notes.push_back(fmt::format("column '{}' was read with a decimal comma", name_));
  if (kind_ == Kind::kBoxes && !given_ && lower_case(name_).find("bbox") != std::string::npos)
    context.notes.push_back(fmt::format(
        "column '{0}' was read as x1, y1, x2, y2; for COCO's boxes give --type {0}=xywh", name_));
}

std::string ManifestColumn::path_in(const std::string& text, const Tree& root) {
  std::string path(trimmed(text));
  if (path.find('\\') != std::string::npos && !root.has(path))
    std::ranges::replace(path, '\\', '/');
  while (path.starts_with("./")) path.erase(0, 2);
  return path;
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

Array ManifestColumn::convert_list(std::string_view text) const {
  auto list = parse_list(text);
  if (!list) refuse(text, "a list of numbers with rows of one length", "text");
  std::vector<double>& values = list->values;
  if (values.empty()) {
    list->shape = field_.shape;
    std::ranges::replace(list->shape, kVariable, 0);
  } else if (field_.role == Role::kBoxes) {
    if (list->shape.back() != 4) refuse(text, "boxes of four numbers", "array");
    list->shape = {std::ssize(values) / 4, 4};
    for (std::size_t at = 0; at < values.size(); ++at) {
      if (at % 4 < 2) continue;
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
  if (plain.empty())
    throw BadSample(
        fmt::format("column '{0}' is empty. Fill it in, or give --type {0}=skip.", name_));
  if (kind_ == Kind::kClass)
    return std::ranges::lower_bound(field_.classes, plain) - field_.classes.begin();
  if (!names_files_) return convert_number(plain);
  const std::string path = path_in(text, root);
  if (std::ranges::any_of(path, [](unsigned char c) { return c > 127; }) && !root.has(path)) {
    throw BadSample(root.shown(path) +
                    ": there is no such file. If there seems to be, its accents are composed "
                    "otherwise (NFC, NFD), as happens to names from macOS.");
  }
  return field_.type == FieldType::kArray ? npy_array(root.read(path), path) : root.value(path);
}

}  // namespace headrace
