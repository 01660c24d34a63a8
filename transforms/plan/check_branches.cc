#include "transforms/plan/check_branches.h"

#include <algorithm>
#include <vector>

#include "headrace/error.h"

namespace headrace {
namespace {

template <typename Item>
void add_missing(std::vector<Item>& items, const std::vector<Item>& others) {
  for (const Item& other : others) {
    if (std::ranges::count(items, other) == 0) items.push_back(other);
  }
}

SideRange covering(SideRange a, SideRange b) {
  return {std::min(a.min, b.min), std::max(a.max, b.max)};
}

}  // namespace

void merge_branch(FieldState& state, const FieldState& branch) {
  bool has_same_form = state.dtype == branch.dtype && state.box_filter == branch.box_filter;
  if (state.image) {
    ImageState& image = *state.image;
    has_same_form &= image.channels == branch.image->channels;
    has_same_form &= image.write == branch.image->write;
    image.height = covering(image.height, branch.image->height);
    image.width = covering(image.width, branch.image->width);
    image.size_is_open |= branch.image->size_is_open;
  }
  if (!has_same_form) {
    throw ArgumentError(
        "the samples would differ in type, channels or scale; put the op that changes those "
        "outside it");
  }
  if (state.box_format != branch.box_format ||
      state.annotation_dtypes != branch.annotation_dtypes) {
    throw ArgumentError(
        "the samples' annotations would differ in format or type; put the op that changes those "
        "outside it");
  }
  add_missing(state.box_filters, branch.box_filters);
  add_missing(state.keypoint_filters, branch.keypoint_filters);
  if (state.soft_labels && branch.soft_labels && state.soft_labels != branch.soft_labels) {
    throw ArgumentError("its ops differ in 'labels' or 'num_classes'; give them the same");
  }
  if (branch.soft_labels) state.soft_labels = branch.soft_labels;
  state.stage = std::max(state.stage, branch.stage);
  state.ends_with_user &= branch.ends_with_user;
}

}  // namespace headrace
