// The survey has three steps. It finds each leaf's first value, from which infer_fields() says what
// the leaf is, as it does for Python's samples. It then goes through the rows, and widens a profile
// of each leaf. Last it makes each field of its profile. A bad row counts for nothing here, and is
// reported when it is read.

#include "formats/arrow/survey.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>

#include "base/interrupt.h"
#include "base/numbers.h"
#include "formats/arrow/pictures.h"
#include "formats/importers/box_evidence.h"
#include "formats/importers/kinds.h"
#include "formats/remote/concurrently.h"

namespace headrace {
namespace {

// How much a survey that must be quick reads after the first row group. The schema may depend on
// these, and saved states depend on the schema.
constexpr std::uint64_t kQuickSurveyBytes = 64 << 20;
constexpr std::uint64_t kQuickSurveyGroups = 128;

// So many boxes show their format well enough that no more images need be read for their sizes.
constexpr std::int64_t kConvincingBoxes = 10'000;

constexpr std::string_view kChooseBoxFormat =
    "Give it the type 'xywh' if it is x, y, width, height, 'boxes' if it is x1, y1, x2, y2, or "
    "'array' to keep it as it is.";

// What the values of a leaf have shown.
struct Profile {
  std::optional<Shape> shape;  // Of the values that have rows. kVariable where they differ.
  std::optional<DType> dtype;
  bool has_empty_value = false;
  int channels = 1;                        // The most of any image.
  bool is_binary = true;                   // All values are 0 or 1.
  std::optional<std::string> stray_label;  // Where a label is none of its classes.
  std::optional<std::string> stray_count;  // Where its rows are not as many as the boxes.
  std::optional<std::string> inverted_box;
  BoxEvidence evidence;

  void widen(const Shape& other) {
    if (!shape) shape = other;
    if (shape->size() != other.size()) return;  // The writer refuses that row.
    for (std::size_t axis = 0; axis < other.size(); ++axis) {
      if ((*shape)[axis] != other[axis]) (*shape)[axis] = kVariable;
    }
  }
};

bool all_lie_within(const Array& array, double min, double max) {
  const Array numbers = converted(array, DType::kFloat64);
  return std::ranges::all_of(numbers.as<const double>(),
                             [&](double value) { return value >= min && value <= max; });
}

// COCO has one flat list for each object: x, y, visibility, x, y, visibility, ...
bool are_cocos_triples(const Array& keypoints) {
  const Shape& shape = keypoints.shape();
  if (shape.size() != 2 || shape[1] < 6 || shape[1] % 3 != 0) return false;
  const Array numbers = converted(keypoints, DType::kFloat64);
  const std::span<const double> values = numbers.as<const double>();
  for (std::size_t at = 2; at < values.size(); at += 3) {
    if (values[at] != 0 && values[at] != 1 && values[at] != 2) return false;
  }
  return true;
}

// The channels that Pillow's mode gives, or 0 for the image's own.
int channels_of_mode(const Leaf& leaf) {
  const std::string& mode = leaf.declared.mode;
  if (mode.empty()) return 0;
  if (mode == "L" || mode == "LA") return 1;
  if (mode == "RGB" || mode == "RGBA") return 3;
  throw ArgumentError(
      fmt::format("field '{}' has the mode '{}', which only Pillow can give. In Python, pass "
                  "datasets.load_dataset(...) to headrace.write().",
                  leaf.name, mode));
}

class TableSurvey {
 public:
  TableSurvey(const ArrowTable& table, std::vector<Leaf> leaves, const SourceOptions& options,
              Notes& notes)
      : table_(table), options_(options), notes_(notes), profiles_(leaves.size()) {
    for (Leaf& leaf : leaves) {
      readers_.push_back({.leaf = std::move(leaf),
                          .may_follow_paths = table.store() == nullptr,
                          .writer_turns_images = options.writer.images.exif == Exif::kUpright});
    }
  }

  SurveyedTable run() {
    first_group_ = read_if_sound(table_.groups()[0], columns_of(readers_));
    infer();
    visit_rows([&](std::size_t leaf) { return is_open(leaf); },
               [&](const ArrowCell& row, std::int64_t number) { observe_row(row, number); });
    for (std::size_t leaf = 0; leaf < readers_.size(); ++leaf) settle_role(leaf);
    for (std::size_t leaf = 0; leaf < readers_.size(); ++leaf)
      readers_[leaf].field = field_of(leaf);
    for (const FieldReader& reader : readers_) look_for_null(reader);
    note_what_was_assumed();
    return {std::move(readers_), unforeseen_row_bytes()};
  }

 private:
  [[nodiscard]] bool must_be_quick() const { return options_.is_in_place || options_.is_dry_run; }

  // Null for a damaged group.
  [[nodiscard]] std::shared_ptr<const DecodedRows> read_if_sound(const ArrowTable::Group& group,
                                                                 const ColumnNames& columns) const
      try {
    return group.read(columns, {options_.is_in_place ? Caching::kKeep : Caching::kNone});
  } catch (const FormatError&) {
    return nullptr;
  }

  // Calls `visit` for the rows of the table, for as long as any leaf `is_wanted`. Meanwhile
  // `was_read_` says which leaves a row has.
  void visit_rows(const auto& is_wanted, const auto& visit) {
    const std::vector<ArrowTable::Group>& groups = table_.groups();
    std::size_t step = 1;
    for (std::size_t next = 0; next < groups.size();) {
      Interruptible::check();
      ColumnNames columns;
      was_read_.assign(readers_.size(), false);
      for (std::size_t leaf = 0; leaf < readers_.size(); ++leaf) {
        was_read_[leaf] = is_wanted(leaf);
        if (was_read_[leaf]) columns.insert(readers_[leaf].leaf.keys[0]);
      }
      if (columns.empty()) return;
      if (next == 1 && must_be_quick()) {
        step = step_for(columns);
        next = (step + 1) / 2;  // The middle of the first stretch.
        has_skipped_groups_ |= step > 1;
      }
      const auto decoded = next == 0 ? std::vector{first_group_} : read_some(next, step, columns);
      for (const std::shared_ptr<const DecodedRows>& rows : decoded) {
        for (std::int64_t row = 0; rows && row < rows->size(); ++row)
          visit((*rows)[row], groups[next].first + row);
        groups[next].file->bytes().check_unchanged();
        next += step;
      }
    }
  }

  // The group `first` or, where each costs a request, also some of those that follow by `step`.
  [[nodiscard]] std::vector<std::shared_ptr<const DecodedRows>> read_some(
      std::size_t first, std::size_t step, const ColumnNames& columns) const {
    const std::vector<ArrowTable::Group>& groups = table_.groups();
    if (table_.store() == nullptr) return {read_if_sound(groups[first], columns)};
    std::vector<const ArrowTable::Group*> wanted;
    std::uint64_t bytes = 0;
    for (std::size_t number = first; number < groups.size(); number += step) {
      wanted.push_back(&groups[number]);
      bytes += groups[number].file->stored_bytes(groups[number].number, columns);
      if (std::ssize(wanted) == remote::kConnections || bytes >= kQuickSurveyBytes) break;
    }
    std::vector<std::shared_ptr<const DecodedRows>> decoded(wanted.size());
    remote::concurrently(wanted.size(),
                         [&](std::size_t i) { decoded[i] = read_if_sound(*wanted[i], columns); });
    return decoded;
  }

  // The groups that a quick survey reads are spread evenly, since a table may be sorted.
  [[nodiscard]] std::size_t step_for(const ColumnNames& columns) const {
    const std::size_t count = table_.groups().size() - 1;
    std::uint64_t bytes = 0;
    for (const ArrowTable::Group& group : std::span(table_.groups()).subspan(1))
      bytes += group.file->stored_bytes(group.number, columns);
    const std::uint64_t step =
        std::max(bytes / kQuickSurveyBytes, (count - 1) / kQuickSurveyGroups) + 1;
    return std::min<std::uint64_t>(step, count);
  }

  // The first values.

  // What a leaf is taken for if no row has a value.
  static ValueFacts facts_of_type(const Leaf& leaf) {
    ValueFacts facts{.name = leaf.name, .content = Bytes()};
    if (leaf.form == Leaf::Form::kText || leaf.form == Leaf::Form::kJson) {
      facts.form = ValueFacts::Form::kText;
    } else if (leaf.declared.kind == Declaration::Kind::kImage) {
      facts.form = ValueFacts::Form::kEncodedImage;
      facts.dtype = DType::kUInt8;
      facts.shape = {0, 0, 3};
    } else if (leaf.form != Leaf::Form::kNumbers) {
      facts.form = ValueFacts::Form::kFile;
    } else if (leaf.depth > 0) {
      facts.shape = {0};
    } else {
      facts.dtype = leaf.dtype;
      if (leaf.declared.kind == Declaration::Kind::kClassLabel) facts.declared = Kind::kLabel;
    }
    return facts;
  }

  // False if the row shows nothing.
  static bool add_facts(FieldReader& reader, const ArrowCell& row, ValueFacts& facts) try {
    if (reader.leaf.form == Leaf::Form::kNumbers) {
      const std::optional<Array> numbers = read_numbers(reader.leaf, row);
      if (!numbers || numbers->size_bytes() == 0) return false;
      facts.dtype = numbers->dtype();
      facts.shape = numbers->shape();
      facts.content = *numbers;
      return true;
    }
    Bytes file = reader.file(row);
    reader.names_outside_files =
        reader.leaf.form == Leaf::Form::kFile && has_only_path(reader.leaf, row);
    if (reader.is_declared_image()) {
      const PictureFacts picture = facts_of_picture(file);
      const int declared_channels = channels_of_mode(reader.leaf);
      facts.shape = {picture.height, picture.width,
                     declared_channels > 0 ? declared_channels : picture.channels};
      facts.has_palette = picture.has_palette && declared_channels == 0;
      if (picture.deep_dtype && declared_channels == 0) {
        facts.form = ValueFacts::Form::kPicture;
        facts.dtype = picture.deep_dtype;
        facts.content = Bytes();
        return true;
      }
    }
    const bool is_empty = file.empty();
    facts.content = std::move(file);
    return !is_empty;
  } catch (const FormatError&) {
    return false;
  }

  void infer() {
    std::vector<ValueFacts> facts;
    std::vector<bool> lacks_value;
    for (const FieldReader& reader : readers_) {
      facts.push_back(facts_of_type(reader.leaf));
      const bool is_number = reader.leaf.form == Leaf::Form::kNumbers && reader.leaf.depth == 0;
      lacks_value.push_back(facts.back().form != ValueFacts::Form::kText && !is_number);
    }
    visit_rows([&](std::size_t leaf) -> bool { return lacks_value[leaf]; },
               [&](const ArrowCell& row, std::int64_t /*number*/) {
                 for (std::size_t leaf = 0; leaf < readers_.size(); ++leaf) {
                   if (lacks_value[leaf])
                     lacks_value[leaf] = !add_facts(readers_[leaf], row, facts[leaf]);
                 }
               });
    const std::vector<InferredField> inferred = infer_fields(facts, options_, notes_);
    for (std::size_t leaf = 0; leaf < readers_.size(); ++leaf)
      start_reader(readers_[leaf], inferred[leaf], facts[leaf]);
  }

  void start_reader(FieldReader& reader, const InferredField& inferred, const ValueFacts& first) {
    reader.inferred = inferred;
    reader.is_read_as_boxes = inferred.role == Role::kBoxes;
    const Leaf& leaf = reader.leaf;
    const bool is_array = inferred.kind == Kind::kArray;
    bool suits = inferred.kind == Kind::kImage || inferred.kind == Kind::kBytes;
    if (leaf.form == Leaf::Form::kNumbers) suits = is_array || inferred.kind == Kind::kImage;
    if (first.form == ValueFacts::Form::kText) suits = inferred.kind == Kind::kText;
    if (reader.is_declared_image() && is_array) {
      suits = true;
      reader.picture_dtype = first.dtype;
    }
    if (!suits) {
      throw ArgumentError(fmt::format("types: the cells of '{}' cannot have the type '{}'",
                                      leaf.name, options_.types.at(leaf.name)));
    }
    if (inferred.role == Role::kPerObject && inferred.boxes.empty()) {
      throw ArgumentError(
          fmt::format("types: '{}' is 'per_object', and there are no boxes", leaf.name));
    }
    if (const auto* numbers = std::get_if<Array>(&first.content))
      reader.has_triples = inferred.role == Role::kKeypoints && are_cocos_triples(*numbers);
    const bool is_guessed_image = first.form == ValueFacts::Form::kFile &&
                                  inferred.kind == Kind::kImage && !kind_given(options_, leaf.name);
    if (is_guessed_image) {
      notes_.push_back(fmt::format(
          "field '{}' was taken for images, by its first cell; the type 'bytes' keeps it as it is",
          leaf.name));
    }
  }

  // The profiles.

  [[nodiscard]] std::optional<std::size_t> find_leaf(const auto& is_it) const {
    const auto found = std::ranges::find_if(readers_, is_it);
    if (found == readers_.end()) return std::nullopt;
    return found - readers_.begin();
  }

  [[nodiscard]] std::optional<std::size_t> boxes_of(std::size_t leaf) const {
    return find_leaf(
        [&](const FieldReader& other) { return other.leaf.name == readers_[leaf].inferred.boxes; });
  }

  [[nodiscard]] std::optional<std::size_t> image_of(std::size_t leaf) const {
    const std::string& name = readers_[leaf].inferred.image;
    return find_leaf([&](const FieldReader& other) {
      return other.inferred.kind == Kind::kImage && (name.empty() || other.leaf.name == name);
    });
  }

  [[nodiscard]] bool may_be_grey(std::size_t leaf) const {
    const FieldReader& reader = readers_[leaf];
    return reader.is_declared_image() && reader.inferred.kind == Kind::kImage &&
           reader.inferred.role != Role::kMask && reader.leaf.declared.mode.empty() &&
           profiles_[leaf].channels == 1;
  }

  [[nodiscard]] bool seeks_box_format(std::size_t leaf) const {
    const BoxEvidence& evidence = profiles_[leaf].evidence;
    return readers_[leaf].inferred.has_coco_keys &&
           (evidence.boxes() < kConvincingBoxes || !evidence.format());
  }

  // Whether further rows of the leaf could change a field.
  [[nodiscard]] bool is_open(std::size_t leaf) const {
    const FieldReader& reader = readers_[leaf];
    for (std::size_t boxes = 0; boxes < readers_.size(); ++boxes) {
      if (seeks_box_format(boxes) && image_of(boxes) == leaf) return true;
    }
    if (may_be_grey(leaf) || reader.picture_dtype) return true;
    if (reader.leaf.form != Leaf::Form::kNumbers) return false;
    if (!reader.leaf.declared.classes.empty()) return true;
    const bool is_plain_list = reader.leaf.depth == 1 && reader.inferred.role == Role::kNone &&
                               reader.inferred.boxes.empty();
    if (is_plain_list) return profiles_[leaf].shape != Shape{kVariable};
    return reader.leaf.depth > 0;
  }

  // One leaf's value in one row.
  struct Seen {
    std::optional<Array> numbers;
    Shape shape;  // Also of a picture.
  };

  [[nodiscard]] Seen see(const FieldReader& reader, const ArrowCell& row) const {
    if (reader.leaf.form == Leaf::Form::kNumbers) {
      Array numbers = reader.numbers(row);
      return {numbers, numbers.shape()};
    }
    const PictureFacts picture = facts_of_picture(reader.file(row));
    const bool has_one_band = picture.channels == 1 || reader.inferred.role == Role::kMask;
    if (reader.picture_dtype && has_one_band) return {.shape = {picture.height, picture.width}};
    return {.shape = {picture.height, picture.width, picture.channels}};
  }

  void observe_row(const ArrowCell& row, std::int64_t number) {
    std::vector<std::optional<Seen>> seen(readers_.size());
    try {
      for (std::size_t leaf = 0; leaf < readers_.size(); ++leaf) {
        const bool is_picture = readers_[leaf].leaf.form != Leaf::Form::kNumbers;
        if (was_read_[leaf] && (!is_picture || is_open(leaf)))
          seen[leaf] = see(readers_[leaf], row);
      }
    } catch (const FormatError&) {
      return;
    } catch (const ArgumentError&) {
      return;
    }
    for (std::size_t leaf = 0; leaf < readers_.size(); ++leaf) {
      if (!seen[leaf]) continue;
      observe_value(leaf, *seen[leaf], number);
      if (seen[leaf]->numbers) observe_beside_others(leaf, seen, number);
    }
  }

  void observe_value(std::size_t leaf, const Seen& seen, std::int64_t row) {
    const FieldReader& reader = readers_[leaf];
    Profile& profile = profiles_[leaf];
    if (seen.numbers && has_no_rows(*seen.numbers)) {
      profile.has_empty_value = true;
      return;
    }
    profile.widen(seen.shape);
    if (reader.inferred.kind == Kind::kImage)
      profile.channels = std::max(profile.channels, static_cast<int>(seen.shape[2]));
    if (!seen.numbers) return;
    profile.dtype = seen.numbers->dtype();
    const double classes = reader.leaf.declared.classes.size();
    if (classes > 0 && !profile.stray_label && !all_lie_within(*seen.numbers, -1, classes - 1))
      profile.stray_label = table_.place_of(row);
    if (reader.inferred.role == Role::kMask && profile.is_binary)
      profile.is_binary = all_lie_within(*seen.numbers, 0, 1);
  }

  void observe_beside_others(std::size_t leaf, const std::vector<std::optional<Seen>>& seen,
                             std::int64_t row) {
    const InferredField& inferred = readers_[leaf].inferred;
    const Array& numbers = *seen[leaf]->numbers;
    Profile& profile = profiles_[leaf];
    const auto rows_of = [](const Seen& value) { return value.shape.empty() ? 0 : value.shape[0]; };
    if (const auto boxes = boxes_of(leaf); boxes && seen[*boxes] && !profile.stray_count) {
      if (rows_of(*seen[leaf]) != rows_of(*seen[*boxes])) {
        profile.stray_count =
            fmt::format("{}, field '{}': it has {} rows for {} boxes", table_.place_of(row),
                        inferred.name, rows_of(*seen[leaf]), rows_of(*seen[*boxes]));
      }
    }
    if (inferred.role != Role::kBoxes) return;
    if (!profile.inverted_box && count_inverted_boxes(numbers) > 0)
      profile.inverted_box = table_.place_of(row);
    if (!inferred.has_coco_keys) return;
    std::int64_t longer_side = 0;
    if (const auto image = image_of(leaf); image && seen[*image])
      longer_side = std::max(seen[*image]->shape[0], seen[*image]->shape[1]);
    const auto areas =
        find_leaf([](const FieldReader& other) { return other.leaf.name.ends_with("area"); });
    const bool has_areas = areas && seen[*areas] && seen[*areas]->numbers;
    profile.evidence.observe(numbers, longer_side, has_areas ? *seen[*areas]->numbers : Array());
  }

  // The fields.

  // Where no row has had an object, nothing has shown the further axes.
  [[nodiscard]] Shape shape_of(std::size_t leaf) const {
    const FieldReader& reader = readers_[leaf];
    const Profile& profile = profiles_[leaf];
    if (profile.shape) {
      Shape shape = *profile.shape;
      if (profile.has_empty_value) shape[0] = kVariable;
      return shape;
    }
    if (reader.inferred.role == Role::kBoxes && reader.leaf.depth > 0) return {kVariable, 4};
    if (reader.inferred.role == Role::kKeypoints && reader.leaf.depth == 1) return {kVariable, 2};
    return Shape(reader.picture_dtype ? 2 : reader.leaf.depth, kVariable);
  }

  // Leaves a leaf the role of its name only if its values bear that out.
  void settle_role(std::size_t leaf) {
    InferredField& inferred = readers_[leaf].inferred;
    const Profile& profile = profiles_[leaf];
    const bool is_given = kind_given(options_, inferred.name).has_value();
    if (profile.stray_count) {
      if (inferred.role == Role::kPerObject)
        throw ArgumentError(*profile.stray_count + "; give it the type 'array'");
      if (inferred.is_named_for_objects && inferred.role == Role::kNone &&
          shape_of(leaf).size() == 1)
        notes_.push_back(*profile.stray_count + ", so it is not taken for a value of each object");
      inferred.boxes.clear();
    }
    if (inferred.role == Role::kLabel || inferred.role == Role::kPerObject) return;
    if (inferred.role == Role::kNone || inferred.kind == Kind::kImage) return;
    if (!shape_suits_role(shape_of(leaf), inferred.role)) {
      if (is_given) {
        throw ArgumentError(fmt::format("field '{}': its shape [{}] does not suit the type '{}'",
                                        inferred.name, fmt::join(shape_of(leaf), ", "),
                                        name_of(inferred.role)));
      }
      inferred.role = Role::kNone;
      inferred.boxes.clear();
      demoted_.push_back(leaf);
    } else if (inferred.role == Role::kBoxes && !is_given) {
      settle_box_format(leaf);
    }
  }

  void settle_box_format(std::size_t leaf) {
    FieldReader& reader = readers_[leaf];
    const std::string& name = reader.leaf.name;
    const Profile& profile = profiles_[leaf];
    if (reader.inferred.has_coco_keys) {
      if (!profile.evidence.format()) {
        throw ArgumentError(
            fmt::format("field '{}': its numbers do not show which format its boxes have. {}", name,
                        kChooseBoxFormat));
      }
      if (profile.evidence.format() == BoxFormat::kXywh) {
        notes_.push_back(
            fmt::format("field '{}' was read as COCO's x, y, width, height, since its boxes are no "
                        "corners; the type 'xywh' silences this, and stores corners",
                        name));
        return;
      }
    } else if (profile.inverted_box) {
      const std::string fault =
          fmt::format("{}, field '{}': a box is not x1, y1, x2, y2", *profile.inverted_box, name);
      if (!reader.inferred.has_guessed_box_format) {
        notes_.push_back(
            fmt::format("{}, but the field is moved as such. {}", fault, kChooseBoxFormat));
        return;
      }
      const std::string text =
          fmt::format("{}, so the field does not follow the image. {}", fault, kChooseBoxFormat);
      const ImageStorage& images = options_.writer.images;
      if (images.max_side > 0 || images.exif != Exif::kIgnore) throw ArgumentError(text);
      notes_.push_back(text);
      reader.inferred.role = Role::kNone;
      demoted_.push_back(leaf);
      return;
    }
    if (!reader.inferred.has_guessed_box_format) return;
    reader.assumes_corners = has_skipped_groups_ && !reader.inferred.has_coco_keys;
    notes_.push_back(
        fmt::format("field '{}' was read as x1, y1, x2, y2; for COCO's boxes give it the type "
                    "'xywh', or 'array' to keep it from following the image",
                    name));
  }

  // Empty if a label is none of them.
  std::vector<std::string> classes_of(std::size_t leaf) {
    const Leaf& own = readers_[leaf].leaf;
    if (!profiles_[leaf].stray_label) return own.declared.classes;
    notes_.push_back(
        fmt::format("{}, field '{}': the label is not one of the {} classes, so their names were "
                    "left out",
                    *profiles_[leaf].stray_label, own.name, own.declared.classes.size()));
    return {};
  }

  [[nodiscard]] bool has_a_row_per_box(std::size_t leaf) const {
    const std::optional<std::size_t> boxes = boxes_of(leaf);
    if (!boxes || readers_[*boxes].inferred.role != Role::kBoxes) return false;
    const Shape shape = shape_of(leaf);
    return !shape.empty() &&
           (readers_[leaf].inferred.is_named_for_objects || shape[0] == kVariable);
  }

  Field image_field_of(std::size_t leaf) {
    FieldReader& reader = readers_[leaf];
    const Profile& profile = profiles_[leaf];
    const bool is_mask = reader.inferred.role == Role::kMask;
    const bool may_be_turned = is_mask && options_.writer.images.exif != Exif::kIgnore;
    Field field = Field::image(reader.leaf.name, is_mask ? 1 : 3);
    if (reader.leaf.form == Leaf::Form::kNumbers && profile.shape) {
      field.shape[2] = profile.channels;
      if (std::ranges::count(*profile.shape, kVariable) == 0 && !may_be_turned)
        field.shape = *profile.shape;
    } else if (reader.is_declared_image() && !is_mask) {
      const int declared = channels_of_mode(reader.leaf);
      if (declared > 0 || profile.shape)
        field.shape[2] = declared > 0 ? declared : profile.channels;
      reader.assumes_grey = has_skipped_groups_ && profile.shape && may_be_grey(leaf);
    }
    field.role = reader.inferred.role;
    field.belongs_to = reader.inferred.image;
    return field;
  }

  Field number_field_of(std::size_t leaf) {
    const FieldReader& reader = readers_[leaf];
    const std::string& name = reader.leaf.name;
    const DType dtype = reader.leaf.dtype;
    if (reader.inferred.role == Role::kLabel) return Field::label(name, classes_of(leaf));
    if (dtype == DType::kFloat32 || dtype == DType::kFloat64) return Field::floating(name, dtype);
    if (is_floating(dtype) || dtype == DType::kBool || dtype == DType::kUInt64)
      return Field::array(name, dtype, {});
    return Field::integer(name);
  }

  [[nodiscard]] bool holds_instance_masks(std::size_t leaf, const Field& field) const {
    const bool is_stack = field.dtype == DType::kUInt8 && field.shape.size() == 3;
    if (!is_stack || !profiles_[leaf].is_binary || readers_[leaf].picture_dtype) return false;
    const auto is_boxes = [](const FieldReader& any) { return any.inferred.role == Role::kBoxes; };
    return find_leaf(is_boxes) ? has_a_row_per_box(leaf) : field.shape[0] == kVariable;
  }

  Field array_field_of(std::size_t leaf) {
    const FieldReader& reader = readers_[leaf];
    const InferredField& inferred = reader.inferred;
    const DType dtype =
        reader.picture_dtype.value_or(profiles_[leaf].dtype.value_or(reader.leaf.dtype));
    Field field = Field::array(reader.leaf.name, dtype, shape_of(leaf));
    if (inferred.role == Role::kNone || inferred.role == Role::kPerObject) {
      const bool is_demoted = std::ranges::count(demoted_, leaf) > 0;
      if (has_a_row_per_box(leaf) && !is_demoted) {
        field.role = Role::kPerObject;
        field.classes = classes_of(leaf);
        field.belongs_to = inferred.boxes;
      } else if (!reader.leaf.declared.classes.empty()) {
        notes_.push_back(fmt::format(
            "field '{}' holds lists of labels, so their names were left out", field.name));
      }
      return field;
    }
    if (inferred.role == Role::kMask) {
      if (holds_instance_masks(leaf, field))
        return Field::instance_masks(field.name).belonging_to(inferred.image);
      if (options_.writer.images.exif != Exif::kIgnore) std::ranges::fill(field.shape, kVariable);
    }
    field.role = inferred.role;
    field.belongs_to = inferred.image;
    if (inferred.has_coco_keys) field.box_format = *profiles_[leaf].evidence.format();
    return field;
  }

  Field field_of(std::size_t leaf) {
    const FieldReader& reader = readers_[leaf];
    if (reader.inferred.kind == Kind::kText) return Field::text(reader.leaf.name);
    if (reader.inferred.kind == Kind::kBytes) return Field::bytes(reader.leaf.name);
    if (reader.inferred.kind == Kind::kImage) return image_field_of(leaf);
    if (reader.leaf.depth == 0 && !reader.picture_dtype) return number_field_of(leaf);
    return array_field_of(leaf);
  }

  // So that a null cell of the first group is noted when the table is opened.
  void look_for_null(const FieldReader& reader) const try {
    if (!first_group_) return;
    for (std::int64_t number = 0; number < first_group_->size(); ++number) {
      const ArrowCell row = (*first_group_)[number];
      if (!is_null(reader.leaf, row)) continue;
      std::ignore = reader.value(row);
      return;
    }
  } catch (const BadSample&) {
    return;  // Reading that row will name its fault.
  }

  [[nodiscard]] std::uint64_t unforeseen_row_bytes() const {
    const ArrowTable::Group& first = table_.groups()[0];
    if (!first_group_ || first.is_mapped) return 0;
    const std::uint64_t bytes = first_group_->size_bytes();
    return (bytes - std::min(bytes, first.memory_bytes)) / first.rows;
  }

  void note_what_was_assumed() {
    if (!has_skipped_groups_) return;
    std::vector<std::string> names;
    for (const FieldReader& reader : readers_) {
      const Field& field = reader.field;
      const bool has_fixed_axis =
          std::ranges::count(field.shape, kVariable) < std::ssize(field.shape);
      const bool has_lists = reader.leaf.depth > 0 || reader.picture_dtype;
      if (reader.assumes_grey || (has_lists && has_fixed_axis)) names.push_back(field.name);
    }
    if (names.empty()) return;
    notes_.push_back(fmt::format(
        "only some rows were looked at for the shape of '{}'; a conversion looks at all of them",
        fmt::join(names, "', '")));
  }

  const ArrowTable& table_;
  const SourceOptions& options_;
  Notes& notes_;
  std::vector<FieldReader> readers_;
  std::vector<Profile> profiles_;
  std::vector<std::size_t> demoted_;  // The leaves that have lost the role of their name.

  std::shared_ptr<const DecodedRows> first_group_;  // With all columns. Null if it is damaged.
  std::vector<bool> was_read_;
  bool has_skipped_groups_ = false;
};

}  // namespace

SurveyedTable survey_table(const ArrowTable& table, std::vector<Leaf> leaves,
                           const SourceOptions& options, Notes& notes) {
  return TableSurvey(table, std::move(leaves), options, notes).run();
}

ColumnNames columns_of(const std::vector<FieldReader>& readers) {
  ColumnNames columns;
  for (const FieldReader& reader : readers) columns.insert(reader.leaf.keys[0]);
  return columns;
}

}  // namespace headrace
