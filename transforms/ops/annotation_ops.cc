#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/names.h"
#include "base/numbers.h"
#include "headrace/error.h"
#include "transforms/ops/table.h"

namespace headrace {
namespace {

// `fits` says whether an array of that shape can follow; `wanted` says so in words.
Step following(const Following& how, bool (*fits)(const Shape&), const char* wanted) {
  const auto plan = [=](FieldSpec& spec) -> Action {
    const Field& field = *spec.field;
    if (spec.has_ops)
      throw ArgumentError("it must be the first op in its field's list; move it there");
    if (spec.is_image ? how.role != Role::kMask : is_string(field) || !fits(field.shape)) {
      throw ArgumentError(
          fmt::format("the field is {} [{}]; put this op in the list of one that is {}",
                      name_of(field.type), fmt::join(field.shape, ", "), wanted));
    }
    std::int64_t fill = 0;
    convert_numbers(DType::kFloat64, &how.fill, field.dtype, &fill, 1);  // Fails now, not later.
    spec.following = how;
    spec.is_image = false;
    if (how.role != Role::kMask) {
      spec.dtype = field.dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
      spec.sets_dtype = true;
    }
    return {};
  };
  return {.plan = plan, .images_only = false, .is_random = false};
}

Step mask(ArgumentReader& arguments) {
  return following(
      {Role::kMask, arguments.number("fill", {-1e15, 1e15})},
      [](const Shape& shape) { return shape.size() >= 2; }, "an image, or [..., height, width]");
}

Step bounding_boxes(ArgumentReader& arguments) {
  constexpr std::string_view kFormats[] = {"XYXY", "XYWH", "CXCYWH"};
  return following(
      {Role::kBoxes, 0, enum_named<BoxFormat>("format", arguments.text("format"), kFormats)},
      [](const Shape& shape) { return !shape.empty() && shape.back() == 4; }, "[..., 4]");
}

Step key_points(ArgumentReader& /*arguments*/) {
  return following(
      {Role::kKeypoints},
      [](const Shape& shape) {
        return !shape.empty() && (shape.back() >= 2 || shape.back() == kVariable);
      },
      "[..., 2] or [..., 3]");
}

Step sanitize(ArgumentReader& arguments) {
  const BoxFilter filter{arguments.number("min_size", {0, 1e9}),
                         arguments.number("min_area", {0, 1e18}), arguments.text("labels")};
  const auto plan = [=](FieldSpec& spec) -> Action {
    spec.box_filter = filter;
    return {};
  };
  return {.plan = plan, .latest = Stage::kValues, .images_only = false, .is_random = false};
}

constexpr OpEntry kAnnotationOps[] = {
    {"Mask",
     mask,
     {{{"fill", "number", "0"}}},
     "Makes its field follow the image as a mask. Padding and the corners of a warp get `fill`."},
    {"BoundingBoxes",
     bounding_boxes,
     {{{"format", "name", "XYXY"}}},
     "Makes its field follow the image as boxes, in pixels. `format` is XYXY, XYWH or CXCYWH."},
    {"KeyPoints",
     key_points,
     {},
     "Makes its field follow the image as points: (x, y), or (x, y, visibility)."},
    {"SanitizeBoundingBoxes",
     sanitize,
     {{{"min_size", "number", "1.0"}, {"min_area", "number", "1.0"}, {"labels", "name", ""}}},
     "Drops the boxes that end up too small, and their rows in the fields that `labels` names, "
     "with "
     "commas between them."},
};

}  // namespace

std::span<const OpEntry> annotation_ops() { return kAnnotationOps; }

}  // namespace headrace
