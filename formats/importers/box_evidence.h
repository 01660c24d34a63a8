#pragma once

// Tells from their numbers whether boxes that declare no format are corners, or COCO's.

#include <cstdint>
#include <optional>

#include "headrace/schema.h"

namespace headrace {

// How many of the boxes cannot be x1, y1, x2, y2. None if the array is not N×4 or wider.
[[nodiscard]] std::int64_t count_inverted_boxes(const Array& boxes);

// The boxes so far that speak against each reading.
class BoxEvidence {
 public:
  // `longer_side` is the image's, or 0 if unknown. `areas` are the objects' own, and count only if
  // there is one for each box.
  void observe(const Array& boxes, std::int64_t longer_side, const Array& areas);

  // kXyxy or kXywh. Nothing while both readings are plausible, or neither is.
  [[nodiscard]] std::optional<BoxFormat> format() const;

  [[nodiscard]] std::int64_t boxes() const { return boxes_; }

 private:
  std::int64_t boxes_ = 0;
  std::int64_t against_corners_ = 0;
  std::int64_t against_xywh_ = 0;
  bool is_in_pixels_ = false;  // Some number is above 1, so they are no shares of the sides.
};

}  // namespace headrace
