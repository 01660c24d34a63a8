#include <string>

#include "base/names.h"
#include "base/schema_names.h"
#include "transforms/ops/arguments.h"
#include "transforms/ops/table.h"

namespace headrace {
namespace {

BoxFormat read_box_format(const ArgumentReader& arguments) {
  return enum_named<BoxFormat>("format", arguments.text("format"), kBoxFormatNames);
}

Node::Kind parse_mask(const ArgumentReader& arguments) {
  if (!arguments.has("fill")) return node::Follow{.role = Role::kMask};
  return node::Follow{
      .role = Role::kMask, .fill = arguments.number("fill", kMaskLevels), .has_fill = true};
}

Node::Kind parse_bounding_boxes(const ArgumentReader& arguments) {
  return node::Follow{.role = Role::kBoxes, .format = read_box_format(arguments)};
}

Node::Kind parse_key_points(const ArgumentReader& /*arguments*/) {
  return node::Follow{.role = Role::kKeypoints};
}

Node::Kind parse_sanitize(const ArgumentReader& arguments) {
  return node::SanitizeBoxes{.min_size = arguments.number("min_size", {0, 1e9}),
                             .min_area = arguments.number("min_area", {0, 1e18}),
                             .labels = arguments.text("labels"),
                             .guesses_rows = arguments.flag("guesses_rows"),
                             .acts_in_place = arguments.flag("acts_in_place")};
}

Node::Kind parse_sanitize_key_points(const ArgumentReader& arguments) {
  return node::SanitizeKeypoints{arguments.text("labels")};
}

Node::Kind parse_convert_boxes(const ArgumentReader& arguments) {
  return node::EditAnnotations{edit::ConvertBoxes{read_box_format(arguments)}};
}

Node::Kind parse_clamp_boxes(const ArgumentReader& arguments) {
  const std::string mode = arguments.text("clamping_mode");
  if (mode == "auto") return node::EditAnnotations{edit::ClampBoxes()};
  const auto clamping = enum_named<BoxClamping>("clamping_mode", mode, kBoxClampingNames);
  return node::EditAnnotations{edit::ClampBoxes{clamping}};
}

Node::Kind parse_clamp_key_points(const ArgumentReader& /*arguments*/) {
  return node::EditAnnotations{edit::ClampKeypoints()};
}

constexpr OpEntry kAnnotationOps[] = {
    {"Mask",
     parse_mask,
     {{{"fill", "number", ""}}},
     "Makes its field follow the image as a mask. Padding and the corners of a warp get `fill`, or "
     "else 0."},
    {"BoundingBoxes",
     parse_bounding_boxes,
     {{{"format", "name", "XYXY"}}},
     "Makes its field follow the image as boxes, in pixels. `format` is XYXY, XYWH or CXCYWH, or "
     "for rotated boxes XYWHR, CXCYWHR or XYXYXYXY."},
    {"KeyPoints",
     parse_key_points,
     {},
     "Makes its field follow the image as points: (x, y), or (x, y, visibility)."},
    {"SanitizeBoundingBoxes",
     parse_sanitize,
     {{{"min_size", "number", "1.0"},
       {"min_area", "number", "1.0"},
       {"labels", "name", ""},
       {"guesses_rows", "flag", "1", /*is_internal=*/true},
       {"acts_in_place", "flag", "0", /*is_internal=*/true}}},
     "Drops the boxes that end up too small, and their rows in the fields that `labels` names, "
     "with commas between them."},
    {"SanitizeKeyPoints",
     parse_sanitize_key_points,
     {{{"labels", "name", ""}}},
     "Drops the rows of keypoints that have a point outside the image, and those rows of the "
     "fields "
     "that `labels` names."},
    {"ConvertBoundingBoxFormat",
     parse_convert_boxes,
     {{{"format", "format"}}},
     "Gives the image's boxes another of the formats of BoundingBoxes."},
    {"ClampBoundingBoxes",
     parse_clamp_boxes,
     {{{"clamping_mode", "name", "auto"}}},
     "Moves the edges of the image's boxes inside it. `clamping_mode` is soft, hard, none, or auto "
     "for the field's own."},
    {"ClampKeyPoints",
     parse_clamp_key_points,
     {},
     "Moves the image's keypoints that are outside it to its nearest pixel."},
};

}  // namespace

std::span<const OpEntry> annotation_ops() { return kAnnotationOps; }

}  // namespace headrace
