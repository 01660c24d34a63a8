// A .npy file, or several in a .npz or a folder. Each is a field, with a row for each sample.

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/context.h"
#include "base/numbers.h"
#include "base/text.h"
#include "formats/file/layout.h"
#include "formats/importers/kinds.h"
#include "formats/importers/npy.h"
#include "formats/importers/source.h"

namespace headrace {
namespace {

struct Input {
  Place place;
  std::string name;  // The array's.
  std::string stem;  // That without its split.
  std::string split;
  std::shared_ptr<NpyReader> reader;
  Field field;
  bool channels_first = false;
};

// x_train is "x" of the split "train", and val_labels is "labels" of "val".
Input input_for(const Place& place) {
  const std::string name = as_utf8(std::filesystem::path(place.file).stem().string());
  for (const std::string split : {"train", "test", "validation", "valid", "val"}) {
    for (const char joint : {'_', '-', '.'}) {
      if (lower_case(name).starts_with(split + joint))
        return {place, name, name.substr(split.size() + 1), split};
      if (lower_case(name).ends_with(joint + split))
        return {place, name, name.substr(0, name.size() - split.size() - 1), split};
    }
  }
  return {place, name, name};
}

std::vector<Input> find_inputs(const Place& place) {
  if (!place.file.empty()) {
    const Bytes start = place.tree->open(place.file)->read_up_to(NpyReader::kMagic.size());
    return text_of(start) == NpyReader::kMagic ? std::vector{input_for(place)}
                                               : std::vector<Input>();
  }
  const Tree::Listing top = place.tree->list("");
  std::vector<Input> inputs;
  for (const std::string& file : top.files) {
    if (kind_of_file(file) == Kind::kImage || !top.folders.empty()) return {};
    if (kind_of_file(file) == Kind::kArray) inputs.push_back(input_for({place.tree, file}));
  }
  return inputs;
}

std::string text_in(const Array& characters) {
  std::string text(text_of(characters.as<const std::uint8_t>()));
  if (characters.dtype() == DType::kUInt32)
    text = to_utf8(text, "UTF-32LE", 4, [](std::size_t) { return "\ufffd"; });
  return as_utf8(text.substr(0, text.find_last_not_of('\0') + 1));
}

std::vector<std::string> classes_in(const Place& place) {
  NpyReader reader(place.tree->open(place.file));
  std::set<std::string> names;
  for (std::int64_t row = 0; row < reader.shape()[0]; ++row)
    names.insert(text_in(reader.next_row()));
  return {names.begin(), names.end()};
}

bool is_channels(std::int64_t extent) { return extent == 1 || extent == 3; }

Kind infer_kind(const Input& input, bool has_image, bool may_be_label) {
  const NpyType& type = input.reader->type();
  const Shape shape = input.reader->row_shape();
  const auto suggested = kind_suggested(input.stem);
  const bool is_label = suggested == Kind::kLabel ||
                        (may_be_label && (lower_case(input.stem) == "y" || input.stem == "arr_1"));
  if (type.characters > 0) return is_label ? Kind::kClass : Kind::kText;
  if (!is_floating(type.dtype) && is_label && (shape.empty() || shape == Shape{1}))
    return Kind::kLabel;
  if (shape.empty()) return is_floating(type.dtype) ? Kind::kFloat : Kind::kInteger;
  const bool like_mask = suggested == Kind::kMask || (!suggested && shape.size() == 2) || is_label;
  if (like_mask && !could_be_mask(input.stem, shape)) return Kind::kArray;
  if (role_of(suggested) != Role::kNone) return *suggested;
  const bool like_image =
      shape.size() == 2 || (shape.size() == 3 && (is_channels(shape[0]) || is_channels(shape[2])));
  if (type.dtype != DType::kUInt8 || !like_image || (is_label && shape.size() == 2))
    return is_label && shape.size() == 2 ? Kind::kMask : Kind::kArray;
  return has_image && shape.size() == 2 ? Kind::kMask : Kind::kImage;
}

Field field_for(Input& input, Kind kind) {
  const NpyType& type = input.reader->type();
  Shape shape = input.reader->row_shape();
  const bool is_number = type.characters == 0 && (shape.empty() || shape == Shape{1});
  if (type.characters > 0) {
    if (shape.size() == 1 && kind == Kind::kText) return Field::text(input.stem);
    if (shape.size() == 1 && kind == Kind::kClass)
      return Field::label(input.stem, classes_in(input.place));
  } else if (kind == Kind::kImage && type.dtype == DType::kUInt8 &&
             (shape.size() == 2 || shape.size() == 3)) {
    if (shape.size() == 2) shape.push_back(1);
    input.channels_first = !is_channels(shape[2]);
    if (input.channels_first) std::rotate(shape.begin(), shape.begin() + 1, shape.end());
    return {input.stem, FieldType::kImage, DType::kUInt8, shape};
  } else if (is_number && (kind == Kind::kLabel || kind == Kind::kInteger)) {
    return kind == Kind::kLabel ? Field::label(input.stem) : Field::integer(input.stem);
  } else if (is_number && kind == Kind::kFloat) {
    return Field::floating(input.stem, is_floating(type.dtype) ? type.dtype : DType::kFloat64);
  } else if (kind == Kind::kArray || (role_of(kind) != Role::kNone && kind != Kind::kXywh)) {
    return {input.stem, FieldType::kArray, type.dtype, shape, role_of(kind)};
  }
  throw ArgumentError(
      "its dtype and shape do not suit the type of its field; give another type, or skip");
}

Value next_value(const Input& input) {
  const Field& field = input.field;
  Array row = input.reader->next_row();
  if (field.type == FieldType::kText) return text_in(row);
  if (!field.classes.empty())
    return std::ranges::lower_bound(field.classes, text_in(row)) - field.classes.begin();
  const auto number = [&](auto value, DType dtype) {
    convert_numbers(row.dtype(), row.data(), dtype, &value, 1);
    return Value(value);
  };
  if (field.type == FieldType::kInteger) return number(std::int64_t{}, DType::kInt64);
  if (field.type == FieldType::kFloat) return number(0.0, DType::kFloat64);
  if (!input.channels_first) return row;
  const Shape& shape = field.shape;
  Array image(DType::kUInt8, shape);
  interleave(Pixels::dense(row.as<const std::uint8_t>().data(), static_cast<int>(shape[2]),
                           static_cast<int>(shape[0]), static_cast<int>(shape[1])),
             image.as<std::uint8_t>().data());
  return image;
}

void keep_split(std::vector<Input>& inputs, const std::string& given, ImportSource& source) {
  std::set<std::string> splits;
  for (const Input& input : inputs) {
    if (!input.split.empty()) splits.insert(input.split);
  }
  if (splits.empty()) return;
  source.takes.emplace_back("split");
  const std::string split = !given.empty() ? given : splits.size() == 1 ? *splits.begin() : "train";
  if (!splits.contains(split))
    throw ArgumentError(
        fmt::format("{}: no array belongs to the split '{}'", source.description, split));
  std::erase_if(inputs,
                [&](const Input& input) { return !input.split.empty() && input.split != split; });
  source.description += fmt::format(", {} split", split);
}

// The image comes first, and it and the label get their usual names.
void arrange(std::vector<Input>& inputs) {
  const auto name_first = [&](const char* name, const auto& suits) {
    const auto found = std::ranges::find_if(inputs, suits, &Input::field);
    if (found != inputs.end() && std::ranges::count(inputs, name, &Input::stem) == 0)
      found->field.name = name;
    return found;
  };
  name_first("label", [](const Field& field) { return field.role == Role::kLabel; });
  const auto image =
      name_first("image", [](const Field& field) { return field.type == FieldType::kImage; });
  if (image != inputs.end()) std::rotate(inputs.begin(), image, image + 1);
}

}  // namespace

std::optional<ImportSource> open_numpy(const Place& place, const ImportOptions& options) {
  std::vector<Input> found = find_inputs(place);
  if (found.empty()) return std::nullopt;
  ImportSource source{.description = "NumPy arrays in " + place.shown(), .takes = {"types"}};
  std::vector<std::string> names;
  names.reserve(found.size());
  for (const Input& input : found) names.push_back(input.name);
  check_types(options, names);
  keep_split(found, options.split, source);
  if (found.size() > kMaxFields)
    throw FormatError(place.shown() +
                      ": it has over 4096 arrays. If each is one sample, list them in a manifest.");

  std::vector<Input> inputs;
  bool has_image = false;
  for (Input& input : found) try {
      const auto given = kind_given(options, input.name);
      if (given == Kind::kSkip) continue;
      const auto& reader = input.reader =
          std::make_shared<NpyReader>(place.tree->open(input.place.file));
      if (reader->shape().size() == (reader->type().characters > 0 ? 1 : 0)) {
        source.notes.push_back("left out, since it is a single value: " + input.name);
        continue;
      }
      if (std::ranges::count(reader->shape(), 0) > 0) throw FormatError("the array is empty");
      if (!inputs.empty() && reader->shape()[0] != source.units) {
        throw FormatError(
            fmt::format("it has {} rows, and {} has {}. Leave one out with --type NAME=skip.",
                        reader->shape()[0], inputs[0].name, source.units));
      }
      source.units = reader->shape()[0];
      const Kind kind = given ? *given : infer_kind(input, has_image, found.size() == 2);
      has_image |= kind == Kind::kImage;
      input.field = field_for(input, kind);
      check_schema({input.field});
      inputs.push_back(input);
    } catch (const Error&) {
      rethrow_at(input.place.shown());
    }
  arrange(inputs);
  for (const Input& input : inputs) source.schema.push_back(input.field);
  source.read = [inputs](std::int64_t begin, std::int64_t end, const SampleSink& sink) {
    for (const Input& input : inputs) input.reader->skip_rows(begin);
    for (std::int64_t row = begin; row < end; ++row) {
      sink({}, [&] {
        Sample sample;
        for (const Input& input : inputs) try {
            sample.push_back(next_value(input));
          } catch (const Error&) {
            rethrow_at(fmt::format("{}, row {}", input.place.shown(), row));
          }
        return sample;
      });
    }
  };
  return source;
}

}  // namespace headrace
