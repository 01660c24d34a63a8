#pragma once

// Takes boxes and keypoints through the edits of their image, one edit at a time, as torchvision
// does. They are float64 meanwhile. `before` is the image's size before the edit.

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "headrace/array.h"
#include "transforms/plan/edits.h"
#include "transforms/plan/nodes.h"

namespace headrace {

// A copy as float64. An empty value gets the axes of `declared`, which is its field's shape. Throws
// ArgumentError if the last axis is shorter than `min_columns`.
[[nodiscard]] Array copy_coordinates(const Array& value, const Shape& declared, int min_columns);

// These throw ArgumentError if the last axis of `shape` seems to hold several boxes, or several
// points. All but the first would count as further columns, and stay behind.
void check_one_box_per_row(const Shape& shape, BoxFormat format);
void check_one_point_per_row(const Shape& shape, const Field& field);

struct Boxes {
  Array values;  // Each row starts with a box. The rest of it never changes.
  BoxFormat format = BoxFormat::kXyxy;
  BoxClamping clamping = BoxClamping::kSoft;
};

// In place. It passes over edits that do not concern boxes, and over those that drop objects.
void follow_boxes(Boxes& boxes, const Edit& edit, Size before);

// Left, top, right and bottom of each. For a rotated box, those of the upright box around it.
[[nodiscard]] std::vector<std::array<double, 4>> upright_boxes(const Boxes& boxes);

// For each box, whether it is large enough.
[[nodiscard]] std::vector<bool> large_boxes(const Boxes& boxes, double min_size, double min_area);

// For each box, whether it is large enough and lies inside the image.
[[nodiscard]] std::vector<bool> sound_boxes(const Boxes& boxes, const edit::SanitizeBoxes& limits,
                                            Size image);

struct Keypoints {
  Array values;  // Each row is (x, y), or (x, y, visibility), or has further columns that stay.
  std::span<const std::array<int, 2>> flip_pairs;

  // Whether a flip or a turn may have put a point that is still in view a little outside the image.
  bool may_overhang = false;
};

// In place. Throws ArgumentError if `flip_pairs` names a keypoint that is not there.
void follow_keypoints(Keypoints& keypoints, const Edit& edit, Size before);

// For each place along the first axis, whether all of its keypoints lie inside the image.
[[nodiscard]] std::vector<bool> keypoints_inside(const Array& keypoints, Size image);

// Throws ArgumentError unless a value of this shape has `count` rows.
void check_row_count(const Shape& shape, std::size_t count);

// Throws ArgumentError unless `value` has a row for each of `keep`.
[[nodiscard]] Array select_rows(const Array& value, const std::vector<bool>& keep);

}  // namespace headrace
