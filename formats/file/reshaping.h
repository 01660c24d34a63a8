#pragma once

#include "base/pixels.h"
#include "headrace/schema.h"

namespace headrace {

// How the writer turned and then shrank an image, for its masks, boxes and keypoints to follow.
struct Reshaping {
  int orientation = 1;  // EXIF's.
  int height = 1;       // The image's, before either change.
  int width = 1;
  double scale = 1;

  [[nodiscard]] bool changes() const { return orientation != 1 || scale != 1; }
  [[nodiscard]] bool transposes() const { return orientation >= 5; }
  [[nodiscard]] int scaled(std::int64_t side) const;

  // Takes the nearest value for each pixel. The planes may have another size than the image.
  [[nodiscard]] Pixels apply(const Pixels& planes, Scratch& scratch) const;

  // Throws ArgumentError if the array's shape or type does not suit the role.
  [[nodiscard]] Array apply(const Array& array, Role role) const;

  // The same, with the format of the field's boxes, and the keypoints that a mirror exchanges.
  [[nodiscard]] Array apply(const Array& array, const Field& field) const;
};

}  // namespace headrace
