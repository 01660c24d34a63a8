#include <string_view>

#include "base/names.h"
#include "transforms/ops/arguments.h"
#include "transforms/ops/table.h"

namespace headrace {
namespace {

Node::Kind parse_mask(const ArgumentReader& arguments) {
  return node::Follow{.role = Role::kMask, .fill = arguments.number("fill", {-1e15, 1e15})};
}

Node::Kind parse_bounding_boxes(const ArgumentReader& arguments) {
  constexpr std::string_view kFormats[] = {"XYXY", "XYWH", "CXCYWH"};
  const auto format = enum_named<BoxFormat>("format", arguments.text("format"), kFormats);
  return node::Follow{.role = Role::kBoxes, .format = format};
}

Node::Kind parse_key_points(const ArgumentReader& /*arguments*/) {
  return node::Follow{.role = Role::kKeypoints};
}

Node::Kind parse_sanitize(const ArgumentReader& arguments) {
  return node::SanitizeBoxes{.min_size = arguments.number("min_size", {0, 1e9}),
                             .min_area = arguments.number("min_area", {0, 1e18}),
                             .labels = arguments.text("labels")};
}

constexpr OpEntry kAnnotationOps[] = {
    {"Mask",
     parse_mask,
     {{{"fill", "number", "0"}}},
     "Makes its field follow the image as a mask. Padding and the corners of a warp get `fill`."},
    {"BoundingBoxes",
     parse_bounding_boxes,
     {{{"format", "name", "XYXY"}}},
     "Makes its field follow the image as boxes, in pixels. `format` is XYXY, XYWH or CXCYWH."},
    {"KeyPoints",
     parse_key_points,
     {},
     "Makes its field follow the image as points: (x, y), or (x, y, visibility)."},
    {"SanitizeBoundingBoxes",
     parse_sanitize,
     {{{"min_size", "number", "1.0"}, {"min_area", "number", "1.0"}, {"labels", "name", ""}}},
     "Drops the boxes that end up too small, and their rows in the fields that `labels` names, "
     "with commas between them."},
};

}  // namespace

std::span<const OpEntry> annotation_ops() { return kAnnotationOps; }

}  // namespace headrace
