#include "transforms/pipeline.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/context.h"
#include "headrace/error.h"

namespace headrace {

Pipeline::Pipeline(const FieldSpec& input, std::vector<Op> ops, std::int64_t samples_per_thread)
    : ops_(std::move(ops)), output_(input) {
  for (const Op& op : ops_) {
    const Step& step = Step::of(op);
    try {
      if (step.images_only && !input.is_image)
        throw ArgumentError("it works on images, and this field is not one");
      step.plan(output_);
    } catch (const Error&) {
      rethrow_at(op.describe());
    }
    if (step.apply) steps_.push_back(&step);
  }
  if (output_.height.least != output_.height.most || output_.width.least != output_.width.most) {
    throw ArgumentError(
        "the images would differ in size, so they cannot form a batch; add RandomResizedCrop, or "
        "Resize and CenterCrop");
  }
  if (std::int64_t{output_.height.most} * output_.width.most > kMaxPixels) {
    throw ArgumentError("the images would have over 2^28 pixels; give a smaller size");
  }
  format_ = {output_.dtype, output_.channels_last};
  constexpr std::int64_t kCachedBytes =
      512 << 10;  // Above this, a thread's part of a few batches may leave the cache.
  format_.streams = std::int64_t{output_.height.most} * output_.width.most * output_.channels *
                        static_cast<std::int64_t>(size_of(output_.dtype)) >
                    kCachedBytes / std::max<std::int64_t>(samples_per_thread, 1);
  for (std::size_t c = 0; c < format_.scale.size(); ++c) {
    format_.offset[c] = static_cast<float>(output_.offset[c]);
    format_.scale[c] = static_cast<float>(output_.scale[c]);
  }
}

std::optional<Conversion> Pipeline::defer_conversion() {
  if (!output_.is_image || output_.dtype == DType::kUInt8) return std::nullopt;
  const auto per_channel = [&](const auto& values) {
    return std::vector(values.begin(), values.begin() + output_.channels);
  };
  Conversion conversion{output_.dtype, per_channel(format_.offset), per_channel(format_.scale),
                        format_.channels_last};
  output_.dtype = format_.dtype = DType::kUInt8;
  return conversion;
}

Shape Pipeline::image_shape() const {
  if (output_.channels_last) return {output_.height.most, output_.width.most, output_.channels};
  return {output_.channels, output_.height.most, output_.width.most};
}

void Pipeline::run(Canvas& canvas, Random random, void* out, ByteSpan upcoming) const {
  for (const Step* step : steps_) step->apply(canvas, random);
  if (canvas.height() != output_.height.most || canvas.width() != output_.width.most) {
    throw FormatError(
        "the image's size is not among those that the file lists. Write the file again.");
  }
  canvas.write(format_, out, upcoming);
}

std::string Pipeline::describe() const {
  std::vector<std::string> names;
  names.reserve(ops_.size());
  for (const Op& op : ops_) names.push_back(op.describe());
  return names.empty() ? "copy" : fmt::format("fused[{}]", fmt::join(names, " + "));
}

}  // namespace headrace
