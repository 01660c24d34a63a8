#pragma once

// Decides each column's shape in the batch, and whether its samples can go straight into it.

#include <optional>
#include <utility>
#include <vector>

#include "transforms/plan/check.h"
#include "transforms/plan/plan.h"

namespace headrace {

[[nodiscard]] bool calls_user_on_samples(const Pipeline& pipeline);

class ColumnLayout {
 public:
  // `images` has what is known of each column after its ops, if it is an image. The plan's columns
  // must have their links, and `plan` must outlive this.
  ColumnLayout(const Plan& plan, std::vector<std::optional<ImageState>> images)
      : plan_(plan), images_(std::move(images)) {}

  // `is_linked` tells whether the column is made together with others. Throws ArgumentError if its
  // samples cannot form a batch.
  void lay_out(ColumnPlan& column, bool is_linked) const;

  // Whether a user's function decides the column's shape or type.
  [[nodiscard]] bool is_open(const ColumnPlan& column) const;

  // Whether the column holds masks whose height and width are left out of its shape.
  [[nodiscard]] bool lacks_image_axes(const ColumnPlan& column) const;

 private:
  void check_followers_can_mix(const ColumnPlan& image) const;
  void lay_out_image(ColumnPlan& column) const;
  void set_image_shape(ColumnPlan& column, const ImageState& image) const;
  void lay_out_values(ColumnPlan& column, bool is_linked) const;
  [[nodiscard]] std::optional<Size> size_of_plain_mask(const ColumnPlan& column) const;

  const Plan& plan_;
  std::vector<std::optional<ImageState>> images_;
};

}  // namespace headrace
