#include "transforms/run/conditioning.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <variant>

#include "transforms/plan/buckets.h"

namespace headrace {

void Conditioning::add(std::int64_t slot, Size size, std::span<const Edit> edits) {
  const auto cut = [](Margins& margins, int& side, int before, int after) {
    margins.before += before;
    margins.after += after;
    side -= before + after;
  };
  const auto scale = [](Margins& margins, int& side, int new_side) {
    margins.before = margins.before * new_side / side;
    margins.after = margins.after * new_side / side;
    side = new_side;
  };
  Frame& frame = frames_[slot];
  for (const Edit& edit : edits) {
    if (const auto* crop = std::get_if<edit::Crop>(&edit)) {
      const Rect& rect = crop->rect;
      cut(frame.y, size.height, rect.top, size.height - rect.top - rect.height);
      cut(frame.x, size.width, rect.left, size.width - rect.left - rect.width);
    } else if (const auto* pad = std::get_if<edit::Pad>(&edit)) {
      cut(frame.y, size.height, -pad->top, -pad->bottom);
      cut(frame.x, size.width, -pad->left, -pad->right);
    } else if (const auto* resample = std::get_if<edit::Resample>(&edit)) {
      scale(frame.y, size.height, resample->size.height);
      scale(frame.x, size.width, resample->size.width);
    } else if (const auto* flip = std::get_if<edit::Flip>(&edit)) {
      if (flip->vertical) std::swap(frame.y.before, frame.y.after);
      if (flip->horizontal) std::swap(frame.x.before, frame.x.after);
    } else if (const auto* warp = std::get_if<edit::Warp>(&edit)) {
      size = {warp->height, warp->width};
    }
  }
}

void Conditioning::add_columns(Batch& batch) const {
  const Array sizes(DType::kInt64, {std::ssize(frames_), 2});
  const Array offsets(DType::kInt64, {std::ssize(frames_), 2});
  for (std::size_t slot = 0; slot < frames_.size(); ++slot) {
    const Frame& frame = frames_[slot];
    sizes.as<std::int64_t>()[2 * slot] = frame.original.height;
    sizes.as<std::int64_t>()[2 * slot + 1] = frame.original.width;
    offsets.as<std::int64_t>()[2 * slot] = std::llround(frame.y.before);
    offsets.as<std::int64_t>()[2 * slot + 1] = std::llround(frame.x.before);
  }
  const bool has_targets = std::ranges::any_of(
      batch.columns, [](const Column& column) { return !column.target_key.empty(); });
  for (const auto& [name, values] : {std::pair(kOriginalSize, sizes), {kCropTopLeft, offsets}}) {
    batch.columns.push_back(
        {.name = name, .values = values, .target_key = has_targets ? name : ""});
  }
}

}  // namespace headrace
