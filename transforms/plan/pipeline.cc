#include "transforms/plan/pipeline.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/numbers.h"
#include "headrace/error.h"

namespace headrace {

Pipeline::Pipeline(FieldSpec input, std::vector<Op> ops)
    : ops_(std::move(ops)), spec_(std::move(input)) {
  for (const Op& op : ops_) {
    const Action action = plan_op(op, spec_);
    if (Step::of(op).is_lazy && lazy_count_ == on_canvas_.size()) ++lazy_count_;
    if (action.on_canvas) on_canvas_.push_back(action.on_canvas);
    if (action.on_value) on_value_.push_back(action.on_value);
    if (action.on_batch) on_batch_.push_back(action.on_batch);
  }
  // Labels have one form, even in a batch that chance leaves unmixed.
  if (spec_.soft_labels) {
    on_batch_.insert(on_batch_.begin(), [labels = *spec_.soft_labels](BatchScene& scene, Random&) {
      soften(labels, scene);
    });
  }
  format_ = {spec_.dtype, spec_.channels_last};
  for (std::size_t c = 0; c < format_.scale.size(); ++c) {
    format_.offset[c] = static_cast<float>(spec_.offset[c]);
    format_.scale[c] = static_cast<float>(spec_.scale[c]);
  }
}

Shape Pipeline::write_to_batches(std::int64_t samples_per_thread) {
  if (!spec_.has_one_size()) {
    throw ArgumentError(
        "the images would differ in size, so they cannot form a batch; add RandomResizedCrop, or "
        "Resize and CenterCrop");
  }
  const std::int64_t area = std::int64_t{spec_.height.most} * spec_.width.most;
  if (area > kMaxPixels)
    throw ArgumentError("the images would have over 2^28 pixels; give a smaller size");
  // Above this, a thread's part of a few batches may leave the cache.
  constexpr std::int64_t kCachedBytes = 512 << 10;
  outgrows_cache_ = area * spec_.channels * static_cast<std::int64_t>(size_of(spec_.dtype)) >
                    kCachedBytes / std::max<std::int64_t>(samples_per_thread, 1);
  return shape_of({spec_.height.most, spec_.width.most}, spec_.channels);
}

std::optional<Conversion> Pipeline::defer_conversion() {
  if (!spec_.is_image || spec_.dtype == DType::kUInt8) return std::nullopt;
  if (spec_.needs_floats || spec_.values_are_open) {
    throw ArgumentError(
        "normalize_on_device cannot go with MixUp, or with erasing or a Lambda after ToTensor; "
        "turn it off");
  }
  const auto per_channel = [&](const auto& values) {
    return std::vector(values.begin(), values.begin() + spec_.channels);
  };
  Conversion conversion{spec_.dtype, per_channel(format_.offset), per_channel(format_.scale),
                        format_.channels_last};
  spec_.dtype = format_.dtype = DType::kUInt8;
  return conversion;
}

Shape Pipeline::shape_of(Size size, int channels) const {
  if (spec_.channels_last) return {size.height, size.width, channels};
  return {channels, size.height, size.width};
}

void Pipeline::write_patched(Canvas& canvas, void* out, ByteSpan upcoming, bool streams) const {
  const std::vector<Patch> patches = std::exchange(canvas.patches(), {});
  canvas.write(format_, out, upcoming, streams);
  for (const Patch& patch : patches) paint(patch, spec_, canvas.height(), canvas.width(), out);
}

void Pipeline::write(Canvas& canvas, void* out, ByteSpan upcoming, bool may_stream) const {
  if (canvas.height() != spec_.height.most || canvas.width() != spec_.width.most) {
    canvas.patches().clear();
    throw FormatError(
        "the image's size is not among those that the file lists. Write the file again.");
  }
  const bool streams = may_stream && outgrows_cache_;
  spec_.patched ? write_patched(canvas, out, upcoming, streams)
                : canvas.write(format_, out, upcoming, streams);
}

Array Pipeline::result(Canvas& canvas, Scene& scene, Random& random) const {
  if (scene.result) return *scene.result;
  if (std::int64_t{canvas.height()} * canvas.width() > kMaxPixels) {
    canvas.patches().clear();
    throw ArgumentError("the image would have over 2^28 pixels; give a smaller size");
  }
  Array value(spec_.dtype, shape_of({canvas.height(), canvas.width()}, canvas.channels()));
  write_patched(canvas, value.data(), {}, /*streams=*/false);
  for (const Action::OnValue& action : on_value_) action(value, scene, random);
  return value;
}

Array Pipeline::result(Array value, Scene& scene, Random& random) const {
  if (spec_.sets_dtype) value = converted(value, spec_.dtype);
  for (const Action::OnValue& action : on_value_) action(value, scene, random);
  return value;
}

Rect Pipeline::region(Canvas& canvas, Random random) const {
  for (std::size_t i = 0; i < lazy_count_ && !canvas.resizes(); ++i) on_canvas_[i](canvas, random);
  return canvas.region();
}

void Pipeline::finish(BatchScene& scene, Random random) const {
  for (const Action::OnBatch& action : on_batch_) action(scene, random);
}

std::string Pipeline::describe() const {
  std::vector<std::string> names;
  names.reserve(ops_.size());
  for (const Op& op : ops_) names.push_back(op.describe());
  return names.empty() ? "copy" : fmt::format("fused[{}]", fmt::join(names, " + "));
}

}  // namespace headrace
