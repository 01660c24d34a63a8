#pragma once

// Checks a field's list of nodes before any sample is loaded. It follows what can be known of the
// field from node to node: its type, its channels, and the sizes that it may have.

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "headrace/schema.h"
#include "transforms/plan/nodes.h"

namespace headrace {

// The parts of a pipeline, in their order.
enum class Stage : std::uint8_t {
  kImage,    // An image that is yet to be written.
  kPatches,  // The same, with rectangles to erase once it is written.
  kValues,   // An array that a user's function has had.
  kBatch,
};

// The lengths that one side of an image may have.
struct SideRange {
  int min = 0;
  int max = 0;
};

// What is known of an image.
struct ImageState {
  int channels = 0;
  SideRange height;
  SideRange width;

  // A user's function may give an image of any size. That holds until an op sets the size.
  bool size_is_open = false;

  // It is an array of [height, width] or [bands, height, width], and not 8-bit pixels. It has no
  // Write: its crops, flips, resizes and conversions run one by one, in any order.
  bool is_array = false;

  node::Write write;         // The conversions so far.
  std::string converted_by;  // For messages: the name of the op that made them floating point.

  [[nodiscard]] bool has_one_size() const {
    return !size_is_open && height.min == height.max && width.min == width.max;
  }
};

// What is known of a field at one point of its list.
struct FieldState {
  const Field* field = nullptr;
  std::span<const Field* const> loaded;  // All fields of the batch.

  Stage stage = Stage::kImage;
  bool has_ops = false;
  std::optional<ImageState> image;  // None for a mask, or any field that is not an image.

  // The type that the ops have asked for. A user's function or the move of a box may give another.
  DType dtype = DType::kUInt8;
  bool dtype_is_certain = true;

  // The latest op on samples is a user's function that takes pixels.
  bool ends_with_user = false;

  std::optional<node::SanitizeBoxes> box_filter;  // It acts after all edits.

  // For an image: the roles of the fields that follow it, and what its ops do to those.
  std::vector<Role> followers;
  std::optional<BoxFormat> box_format;
  std::map<Role, DType> annotation_dtypes;
  std::vector<node::SanitizeBoxes> box_filters;  // Those that act in place.
  std::vector<node::SanitizeKeypoints> keypoint_filters;

  std::optional<SoftLabels> soft_labels;
};

struct CheckedNodes {
  Nodes nodes;       // With what depends on the field filled in.
  FieldState state;  // After the last of them.
};

// Throws ArgumentError, with the op and the cure, if the nodes cannot work on a field in `state`.
[[nodiscard]] CheckedNodes check(Nodes nodes, FieldState state);

// The type in which boxes and keypoints are delivered, unless a ToDtype says otherwise.
[[nodiscard]] DType coordinate_dtype(const Field& field);

[[nodiscard]] inline bool is_string(const Field& field) {
  return field.type == FieldType::kText || field.type == FieldType::kBytes;
}

}  // namespace headrace
