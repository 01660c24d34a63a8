#pragma once

// The two columns that ResizeToBucket can add to a batch, and that SDXL is conditioned on.

#include <cstdint>
#include <span>
#include <vector>

#include "headrace/batch.h"
#include "transforms/plan/edits.h"

namespace headrace {

// Threads may work on different slots at once.
class Conditioning {
 public:
  explicit Conditioning(std::int64_t batch_size) : frames_(batch_size) {}

  // `size` is the image's before any op.
  void start(std::int64_t slot, Size size) { frames_[slot] = {.original = size}; }

  // `size` is the image's before these edits.
  void add(std::int64_t slot, Size size, std::span<const Edit> edits);

  // Adds kOriginalSize and kCropTopLeft. The second says where each image lies in the whole
  // picture, once that is scaled and flipped as the image is. So a flip may come before the crop or
  // after.
  void add_columns(Batch& batch) const;

 private:
  // What is cut off the whole picture along one axis, in pixels of the image as it is now.
  struct Margins {
    double before = 0;
    double after = 0;
  };

  struct Frame {
    Size original;
    Margins y;
    Margins x;
  };

  std::vector<Frame> frames_;
};

}  // namespace headrace
