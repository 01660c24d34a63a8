#include "formats/file/annotation_frame.h"

#include <algorithm>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "base/annotations.h"
#include "base/file.h"
#include "base/numbers.h"
#include "base/text.h"
#include "formats/codecs/image.h"
#include "formats/file/layout.h"
#include "headrace/error.h"

namespace headrace {
namespace {

struct Sides {
  double height = 0;
  double width = 0;

  bool operator==(const Sides&) const = default;
  [[nodiscard]] Sides exchanged() const { return {width, height}; }
};

// Nothing for a file with an orientation of its own, which says how it lies.
std::optional<Sides> sides_of_mask_file(ByteSpan file, ImageDecoder& decoder) {
  if (exif_orientation(file) != 1) return std::nullopt;
  const ImageInfo info = decoder.inspect(file, nullptr);
  return Sides{static_cast<double>(info.height), static_cast<double>(info.width)};
}

std::optional<Sides> sides_of_mask(const Field& field, const Value& mask,
                                   ImageDecoder& decoder) try {
  if (const auto* file = std::get_if<Bytes>(&mask)) return sides_of_mask_file(*file, decoder);
  if (const auto* file = std::get_if<FileContents>(&mask))
    return sides_of_mask_file(read_file(file->path, kMaxValueBytes), decoder);
  const auto* array = std::get_if<Array>(&mask);
  if (array == nullptr || array->shape().size() < 2) return std::nullopt;
  const Shape& shape = array->shape();
  const std::size_t axis = field.type == FieldType::kImage ? 0 : shape.size() - 2;
  return Sides{static_cast<double>(shape[axis]), static_cast<double>(shape[axis + 1])};
} catch (const Error&) {
  return std::nullopt;  // Encoding the mask will name the fault.
}

// The number in a field such as width, image_width or size.width. 0 if there is none.
double declared_side(const Schema& schema, const Sample& sample, std::string_view side) {
  for (std::size_t i = 0; i < schema.size(); ++i) {
    const std::string name = lower_case(schema[i].name);
    if (!name.ends_with(side)) continue;
    const std::string_view before = std::string_view(name).substr(0, name.size() - side.size());
    if (!before.empty() && !before.starts_with("im") && !before.ends_with("size.")) continue;
    if (const auto* number = std::get_if<std::int64_t>(&sample[i]))
      return static_cast<double>(*number);
    if (const auto* number = std::get_if<double>(&sample[i])) return *number;
  }
  return 0;
}

// Widens `reach` to the boxes or the keypoints. Of a rotated box, only the first point counts.
void reach_to(const Field& field, const Value& value, Sides& reach) {
  const auto* array = std::get_if<Array>(&value);
  if (array == nullptr || array->shape().empty() || array->shape().back() < 2) return;
  const Array numbers = converted(*array, DType::kFloat64);
  const std::span<const double> values = numbers.as<const double>();
  const auto columns = static_cast<std::size_t>(array->shape().back());
  const bool is_box = field.role == Role::kBoxes && columns >= 4 && !is_rotated(field.box_format);
  for (std::size_t at = 0; at < values.size(); at += columns) {
    const auto far_side = [&](std::size_t axis) {
      const double first = values[at + axis];
      if (!is_box) return first;
      const double second = values[at + axis + 2];
      if (field.box_format == BoxFormat::kXyxy) return second;
      return first + (field.box_format == BoxFormat::kXywh ? second : second / 2);
    };
    const bool is_hidden = field.role == Role::kKeypoints && columns == 3 && values[at + 2] == 0;
    if (is_hidden) continue;
    reach = {std::max(reach.height, far_side(1)), std::max(reach.width, far_side(0))};
  }
}

bool stays_within(Sides reach, Sides image) {
  constexpr double kSlack = 1.05;  // People do draw a little beyond the edge.
  return reach.height <= image.height * kSlack && reach.width <= image.width * kSlack;
}

}  // namespace

std::optional<std::size_t> image_followed_by(const Schema& schema, std::size_t field) {
  const Field& own = schema[field];
  const bool is_paired = own.role == Role::kNone && !own.belongs_to.empty();
  if (!lies_on_image(own.role) && !is_paired) return std::nullopt;
  const auto image = std::ranges::find_if(schema, [&](const Field& each) {
    if (!own.belongs_to.empty()) return each.name == own.belongs_to;
    return each.type == FieldType::kImage && each.role != Role::kMask;
  });
  if (image == schema.end()) return std::nullopt;
  return image - schema.begin();
}

std::optional<AnnotationFrame> frame_shown_by(const Schema& schema, const Sample& sample,
                                              std::size_t image, int stored_height,
                                              int stored_width, ImageDecoder& decoder) {
  if (stored_height == stored_width) return std::nullopt;
  const Sides stored{static_cast<double>(stored_height), static_cast<double>(stored_width)};
  std::vector<std::optional<Sides>> declared;
  Sides reach;
  bool has_annotations = false;
  for (std::size_t i = 0; i < schema.size(); ++i) {
    if (!lies_on_image(schema[i].role) || image_followed_by(schema, i) != image) continue;
    has_annotations = true;
    if (schema[i].role == Role::kBoxes || schema[i].role == Role::kKeypoints) {
      reach_to(schema[i], sample[i], reach);
    } else {
      declared.push_back(sides_of_mask(schema[i], sample[i], decoder));
    }
  }
  if (!has_annotations) return std::nullopt;
  declared.emplace_back(
      Sides{declared_side(schema, sample, "height"), declared_side(schema, sample, "width")});
  for (const std::optional<Sides>& sides : declared) {
    if (sides == stored) return AnnotationFrame::kStored;
    if (sides == stored.exchanged()) return AnnotationFrame::kUpright;
  }
  const bool fits_upright = stays_within(reach, stored.exchanged());
  if (fits_upright == stays_within(reach, stored)) return std::nullopt;
  return fits_upright ? AnnotationFrame::kUpright : AnnotationFrame::kStored;
}

}  // namespace headrace
