#include "formats/importers/sample_fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/annotations.h"
#include "base/file.h"
#include "base/numbers.h"
#include "base/text.h"
#include "formats/importers/annotation_fields.h"
#include "formats/importers/byte_stream.h"
#include "headrace/error.h"

namespace headrace {
namespace {

using Form = ValueFacts::Form;

bool is_channel_count(std::int64_t extent) { return extent == 1 || extent == 3; }

bool is_whole_number(const ValueFacts& value) {
  return value.form == Form::kArray && value.shape.empty() && value.dtype &&
         !is_floating(*value.dtype) && value.dtype != DType::kBool;
}

bool is_image_object(const ValueFacts& value) {
  return value.form == Form::kEncodedImage || value.form == Form::kPicture;
}

bool file_starts_as_image(const Value& file) {
  if (const auto* bytes = std::get_if<Bytes>(&file)) return starts_as_image(*bytes);
  const auto opened = std::make_shared<File>(File::open(std::get<FileContents>(file).path));
  return starts_as_image(open_range(opened, 0, opened->size())->read_up_to(32));
}

// How a value is held if it has no role.
Kind plain_kind(const ValueFacts& value, bool is_beside_image) {
  switch (value.form) {
    case Form::kText:
      return Kind::kText;
    case Form::kFile:
      return file_starts_as_image(value.content) ? Kind::kImage : Kind::kBytes;
    case Form::kEncodedImage:
      return Kind::kImage;
    case Form::kPicture:  // A deep image keeps its values.
      return value.dtype == DType::kUInt8 ? Kind::kImage : Kind::kArray;
    case Form::kArray:
      break;
  }
  const Shape& shape = value.shape;
  if (value.dtype != DType::kUInt8 || std::ranges::count(shape, 0) > 0) return Kind::kArray;
  if (!could_be_mask(value.name, shape)) return Kind::kArray;
  if (shape.size() == 2) return is_beside_image ? Kind::kArray : Kind::kImage;
  const bool has_channels =
      shape.size() == 3 && (is_channel_count(shape[0]) || is_channel_count(shape[2]));
  return has_channels ? Kind::kImage : Kind::kArray;
}

// The height and the width, or nothing for a file.
Shape plane_of(const ValueFacts& value) {
  const Shape& shape = value.shape;
  if (shape.size() < 2 || shape[0] * shape[1] == 0) return {};
  const bool has_channels_last = shape.size() == 3 && is_channel_count(shape[2]);
  if (is_image_object(value) || has_channels_last) return {shape[0], shape[1]};
  return {shape.end() - 2, shape.end()};
}

bool has_colours(const ValueFacts& value) {
  if (value.has_palette) return false;
  if (is_image_object(value)) return value.shape[2] > 1;
  return value.dtype == DType::kUInt8 && value.shape.size() == 3 && value.shape[2] == 3;
}

// Whether the value is a picture that its name alone would make a mask.
bool is_photograph_named_as_mask(const ValueFacts& value) {
  if (value.declared || value.has_palette || !may_name_a_mask(value.name)) return false;
  if (value.form == Form::kText || names_token_mask(value.name)) return false;
  return has_colours(value) || is_photograph(value.name, value.content);
}

// Whether a value that is no photograph is a mask, given that the sample has another image, whose
// plane is `image_plane`.
bool is_mask_of(const ValueFacts& value, const Shape& image_plane) {
  if (value.form == Form::kText || value.declared == Kind::kImage) return false;
  if (value.form == Form::kFile)
    return may_name_a_mask(value.name) && file_starts_as_image(value.content);
  if (value.has_palette) return true;
  if (has_colours(value)) return false;
  if (value.declared == Kind::kMask) return true;
  const bool is_empty_list = value.shape == Shape{0};
  if (!could_be_mask(value.name, value.shape) && !is_empty_list) return false;
  const std::string name = lower_case(value.name);
  if (says_mask(name) && (name.ends_with("mask") || name.ends_with("masks"))) return true;
  // Names such as "label" are used for much else, so the values must look like a mask too. A target
  // that is an image is mostly one to be predicted.
  if (!may_name_a_mask(name) || (name == "target" && is_image_object(value))) return false;
  if (!value.dtype || is_floating(*value.dtype)) return false;
  if (is_image_object(value)) return true;
  if (says_mask(name)) return plane_of(value) == image_plane;
  return value.shape.size() == 2 && (image_plane.empty() || value.shape == image_plane);
}

// Whether a value would be an annotation if the sample had another image.
bool is_named_as_annotation(const ValueFacts& value) {
  if (value.declared == Kind::kImage) return false;
  if (role_of(value.declared) != Role::kNone) return true;
  if (kind_suggested(value.name) == Kind::kLabel) return value.has_palette;
  return role_of(kind_suggested(value.name)) != Role::kNone;
}

class FieldInference {
 public:
  FieldInference(const std::vector<ValueFacts>& values, const ImportOptions& options, Notes& notes)
      : values_(values), options_(options), notes_(notes) {
    for (const ValueFacts& value : values_) taken_names_.insert(value.name);
    find_main_image();
    find_label();
  }

  InferredField infer(std::size_t position) {
    const ValueFacts& value = values_[position];
    const bool is_beside_image =
        main_image_ &&
        (position > *main_image_ || (position < *main_image_ && is_named_as_annotation(value)));
    InferredField field{.kind = plain_kind(value, is_beside_image)};
    field.name = value.name.empty() ? make_up_name(position, field.kind) : value.name;
    const std::optional<Kind> given = kind_given(options_, field.name);
    if (given) {
      apply_given(*given, field);
    } else if (is_beside_image) {
      infer_role(value, field);
    }
    if (field.role == Role::kMask) field.kind = kind_of_mask(value);
    const bool is_label = position == label_ || value.declared == Kind::kLabel;
    if (is_label && field.role == Role::kNone && field.kind == Kind::kArray)
      field.role = Role::kLabel;
    if (!given) check_boxes_follow(field);
    return field;
  }

  // Says which image or boxes each field belongs to.
  void relate(std::vector<InferredField>& fields) const {
    std::vector<FieldSketch> sketches;
    for (std::size_t i = 0; i < fields.size(); ++i) {
      const InferredField& field = fields[i];
      const bool has_points = field.role == Role::kBoxes || field.role == Role::kKeypoints;
      sketches.push_back({field.name, field.role,
                          field.kind == Kind::kImage && field.role == Role::kNone,
                          has_points ? values_[i].canvas : plane_of(values_[i])});
    }
    const bool has_coco_keys = std::ranges::any_of(fields, names_coco_key, &InferredField::name);
    for (std::size_t i = 0; i < fields.size(); ++i) {
      InferredField& field = fields[i];
      const std::optional<Kind> given = kind_given(options_, field.name);
      if (given == Kind::kPaired) {
        if (!main_image_) refuse_pairing(field.name);
        field.image = fields[*main_image_].name;
      } else if (!given && is_declared_like_main_image(i)) {
        field.image = fields[*main_image_].name;
      } else if (lies_on_image(field.role) && main_image_) {
        field.image = image_of(sketches, i, *main_image_);
      }
      field.has_coco_keys = field.has_guessed_box_format && has_coco_keys;
      const bool may_have_rows = field.kind == Kind::kArray && !values_[i].shape.empty() &&
                                 field.role != Role::kBoxes && given != Kind::kArray;
      const std::optional<std::size_t> boxes = boxes_beside(sketches, i);
      if (!may_have_rows || !boxes) continue;
      field.boxes = fields[*boxes].name;
      field.is_named_for_objects = given == Kind::kPerObject || names_object_values(field.name) ||
                                   values_[i].declared == Kind::kMask;
    }
  }

 private:
  // torchvision gives all of a sample's tv_tensors.Image one geometry.
  [[nodiscard]] bool is_declared_like_main_image(std::size_t position) const {
    if (!main_image_ || position == *main_image_) return false;
    const ValueFacts& main = values_[*main_image_];
    const ValueFacts& value = values_[position];
    return main.declared == Kind::kImage && value.declared == Kind::kImage &&
           plain_kind(value, /*is_beside_image=*/true) == Kind::kImage &&
           plane_of(value) == plane_of(main);
  }

  // The first image that is not named as an annotation, or else the first of any.
  void find_main_image() {
    for (const bool may_be_named_otherwise : {false, true}) {
      for (std::size_t i = 0; i < values_.size(); ++i) {
        if (!may_be_named_otherwise && is_named_as_annotation(values_[i])) continue;
        const std::optional<Kind> given = kind_given(options_, values_[i].name);
        if ((given ? *given : plain_kind(values_[i], false)) != Kind::kImage) continue;
        main_image_ = i;
        return;
      }
    }
  }

  // The first whole number after a tuple's first value or with a label's own name, or else the
  // first with a name such as class_id.
  void find_label() {
    constexpr std::string_view kNames[] = {"label", "labels", "target", "class", "cls", "y"};
    if (std::ranges::count(values_, Kind::kLabel, &ValueFacts::declared) > 0) return;
    for (std::size_t i = 0; i < values_.size() && !label_; ++i) {
      const bool is_named_so = std::ranges::count(kNames, values_[i].name) > 0;
      if (is_whole_number(values_[i]) && (is_named_so || (values_[i].is_positional && i > 0)))
        label_ = i;
    }
    for (std::size_t i = 0; i < values_.size() && !label_; ++i) {
      if (is_whole_number(values_[i]) && kind_suggested(values_[i].name) == Kind::kLabel)
        label_ = i;
    }
  }

  std::string make_up_name(std::size_t position, Kind kind) {
    std::string name(kind == Kind::kArray ? "data" : kKindNames[static_cast<int>(kind)]);
    if (position > 0 && is_whole_number(values_[position])) name = "label";
    if (taken_names_.contains(name)) name += std::to_string(position);
    taken_names_.insert(name);
    return name;
  }

  static void apply_given(Kind given, InferredField& field) {
    constexpr Kind kOnlyForPaths[] = {Kind::kLabel, Kind::kClass, Kind::kInteger, Kind::kFloat};
    if (std::ranges::count(kOnlyForPaths, given) > 0)
      throw ArgumentError(fmt::format("types: field '{}' cannot have that type here", field.name));
    field.role = role_of(given);
    field.kind = field.role == Role::kNone ? given : Kind::kArray;
    if (given == Kind::kPaired) field.kind = Kind::kImage;
    field.is_xywh = given == Kind::kXywh;
  }

  // A mask that is a file or has one last channel is an image. Any other keeps its dtype.
  static Kind kind_of_mask(const ValueFacts& value) {
    if (value.form == Form::kPicture) return Kind::kArray;
    if (value.form != Form::kArray) return Kind::kImage;
    const bool has_one_channel =
        value.dtype == DType::kUInt8 && value.shape.size() == 3 && value.shape[2] == 1;
    return has_one_channel ? Kind::kImage : Kind::kArray;
  }

  void infer_role(const ValueFacts& value, InferredField& field) {
    const Role named = role_of(value.declared ? value.declared : kind_suggested(value.name));
    if (named != Role::kBoxes && named != Role::kKeypoints) {
      if (is_photograph_named_as_mask(value)) {
        note_photograph(field.name, notes_);
      } else if (is_mask_of(value, plane_of(values_[*main_image_]))) {
        field.role = Role::kMask;
      }
      return;
    }
    if (value.form != Form::kArray) return;
    field.kind = Kind::kArray;
    field.role = named;
    // Extra columns may as well come first, or be an angle.
    const bool has_extra_columns = !value.shape.empty() && value.shape.back() > 4;
    field.has_guessed_box_format = named == Role::kBoxes && !value.declared &&
                                   (leaves_box_format_open(value.name) || has_extra_columns);
  }

  void check_boxes_follow(const InferredField& field) const {
    const ImageStorage& images = options_.writer.images;
    const bool reshapes = images.max_side > 0 || images.exif != Exif::kIgnore;
    const bool is_named_as_boxes = lower_case(field.name).find("box") != std::string::npos;
    if (field.role != Role::kNone || !is_named_as_boxes || !reshapes) return;
    throw ArgumentError(fmt::format(
        "field '{}' would not follow the image. Give it the type 'boxes' if it is x1, y1, x2, y2, "
        "'xywh' if it is x, y, width, height, or 'array' to keep it as it is.",
        field.name));
  }

  const std::vector<ValueFacts>& values_;
  const ImportOptions& options_;
  Notes& notes_;
  std::set<std::string> taken_names_;
  std::optional<std::size_t> main_image_;
  std::optional<std::size_t> label_;
};

}  // namespace

std::vector<InferredField> infer_fields(const std::vector<ValueFacts>& values,
                                        const ImportOptions& options, Notes& notes) {
  FieldInference inference(values, options, notes);
  std::vector<InferredField> fields;
  fields.reserve(values.size());
  for (std::size_t position = 0; position < values.size(); ++position)
    fields.push_back(inference.infer(position));
  inference.relate(fields);
  return fields;
}

bool shape_suits_role(const Shape& shape, Role role) {
  if (role == Role::kBoxes) return !shape.empty() && shape.size() <= 2 && shape.back() >= 4;
  if (role == Role::kPerObject) return !shape.empty();
  if (shape.size() < 2) return false;
  if (role == Role::kKeypoints) return shape.back() >= 2;
  // A mask's last two axes are its height and width, so they cannot end with channels.
  return role == Role::kMask && (shape.size() == 2 || !is_channel_count(shape.back()));
}

}  // namespace headrace
