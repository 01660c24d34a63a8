#pragma once

// The values of one sample that depend on its images: masks, boxes, keypoints, the rows of its
// objects and paired images. With a SampleLambda, all of its values.
//
// A value is read when it is first needed. Boxes and keypoints move at once, since they decide
// which objects are dropped. Masks and paired images only collect their edits, so that their pixels
// are made once, and only those of the objects that are left.

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/pixels.h"
#include "formats/codecs/instance_masks.h"
#include "headrace/array.h"
#include "transforms/plan/plan.h"
#include "transforms/run/follow_points.h"
#include "transforms/run/lazy_image.h"
#include "transforms/run/stored_samples.h"

namespace headrace {

// A stored value that is not an image, in this type.
[[nodiscard]] Array read_array(const StoredSamples& stored, std::size_t sample,
                               const ColumnPlan& column, DType dtype, Scratch& scratch);

// Errors name the column that they are about, except in take().
class LinkedValues {
 public:
  // The edits that a paired image has yet to go through.
  struct PairedImage {
    std::optional<Array> value;  // What they start from, unless that is the stored image.
    std::vector<Edit> edits;
  };

  // `plan` must outlive this.
  explicit LinkedValues(const Plan& plan) : plan_(plan), held_(plan.columns.size()) {}

  // Forgets the previous sample. `stored` must last until the next call.
  void start(const StoredSamples& stored, std::size_t sample);

  // Takes the image's followers through its next edits. `before` is its size before them.
  void follow(const ColumnPlan& image, Size before, std::span<const Edit> edits);

  // Moves the crops among the edits that follow() has yet to see onto the grid of the paired
  // images.
  void align_crops(const ColumnPlan& image, Size before, std::span<Edit> edits);

  // Where the image's first boxes would be after these edits.
  [[nodiscard]] std::vector<std::array<double, 4>> boxes_after(const ColumnPlan& image, Size before,
                                                               std::span<const Edit> edits);

  // Applies the `box_filter` of a column of boxes.
  void filter_boxes(const ColumnPlan& boxes);

  // Makes what follows the first view what follows `view` too.
  void copy_to_view(const ColumnPlan& first_view, std::size_t view);

  // From now on, follow() leaves the image's followers alone. A user's function has had the last
  // word on them, and the image's size is no longer known.
  void stop_following(const ColumnPlan& image) { held_[image.index].is_final = true; }

  [[nodiscard]] bool has_value(const ColumnPlan& column) const {
    return held_[column.index].value.has_value();
  }

  // The value after all edits so far. An image comes as H×W×C. A mask that is stored as an image
  // comes as H×W, or as C×H×W. Until put(), the column has no value.
  [[nodiscard]] Array take(const ColumnPlan& column);
  void put(const ColumnPlan& column, Array value);

  [[nodiscard]] PairedImage take_paired(const ColumnPlan& column);

  // The format that a column of boxes has at present.
  [[nodiscard]] BoxFormat& box_format(const ColumnPlan& boxes);

  // Throws ArgumentError if boxes or keypoints of this shape could move only in part.
  void check_rows(const ColumnPlan& column, const Shape& shape);

 private:
  struct Held {
    std::optional<Array> value;  // None while it is as it is stored.
    std::optional<InstanceMasks> instances;
    std::optional<BoxFormat> box_format;

    // For masks and paired images: the edits that are still to be made, and the size of the image
    // before them.
    std::vector<Edit> edits;
    std::optional<Size> size_before_edits;

    bool may_overhang = false;  // For keypoints.
    bool is_final = false;      // For an image.
  };

  void follow_points(const ColumnPlan& image, const Edit& edit, Size before);
  void follow_paired(const ColumnPlan& paired, Size leader, std::span<const Edit> edits);
  void keep_objects(const ColumnPlan& objects, const std::vector<bool>& keep);
  void keep_rows(const ColumnPlan& column, const std::vector<bool>& keep);

  Array& array_of(const ColumnPlan& column);
  Boxes boxes_of(const ColumnPlan& column);
  InstanceMasks& instances_of(const ColumnPlan& column);
  Size size_of_paired(const ColumnPlan& column);
  Array take_mask(const ColumnPlan& column);
  Array take_image(const ColumnPlan& column);
  const StoredImage& read_image(const ColumnPlan& column);
  LazyImage& scratch_image();

  const Plan& plan_;
  const StoredSamples* stored_ = nullptr;
  std::size_t sample_ = 0;
  std::vector<Held> held_;  // For each column.

  Scratch read_scratch_;
  StoredImage stored_image_;
  std::unique_ptr<LazyImage> scratch_image_;  // Made when it is first needed.
};

}  // namespace headrace
