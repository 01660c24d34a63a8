#include <algorithm>

#include "base/numbers.h"
#include "headrace/error.h"
#include "transforms/ops/table.h"

namespace headrace {
namespace {

// The last pass does all of their work.
Step in_last_pass(const std::function<void(FieldSpec&)>& plan) {
  Step step = Step::simple(plan, nullptr);
  step.latest = Stage::kPatches;
  step.is_random = false;
  return step;
}

void convert_image(FieldSpec& spec, DType dtype, bool scale) {
  if (dtype == spec.dtype) return;
  if (!is_floating(dtype) || dtype == DType::kFloat64)
    throw ArgumentError("an image can become float16, bfloat16 or float32");
  if (scale && spec.dtype == DType::kUInt8) spec.scale.fill(1.0 / 255);
  spec.dtype = dtype;
}

Step to_tensor(ArgumentReader& /*arguments*/) {
  return in_last_pass(
      [](FieldSpec& spec) { convert_image(spec, DType::kFloat32, /*scale=*/true); });
}

Step to_dtype(ArgumentReader& arguments) {
  const DType dtype = dtype_named(arguments.text("dtype"));
  const bool scale = arguments.flag("scale");
  const auto plan = [=](FieldSpec& spec) -> Action {
    if (scale && !spec.is_image)
      throw ArgumentError("only an image can be scaled; leave 'scale' out");
    if (spec.stage == Stage::kValues)
      return {.on_value = [=](Array& value, Scene&, Random&) { value = converted(value, dtype); }};
    if (is_string(*spec.field)) throw ArgumentError("text and bytes take no ops but a Lambda");
    if (spec.is_image) convert_image(spec, dtype, scale);
    spec.dtype = dtype;
    spec.sets_dtype = true;
    return {};
  };
  return {.plan = plan, .latest = Stage::kValues, .images_only = false, .is_random = false};
}

Step normalize(ArgumentReader& arguments) {
  const auto mean = arguments.numbers("mean", {1, 3}, {-1e6, 1e6});
  const auto deviation = arguments.numbers("std", {1, 3}, {1e-6, 1e6});
  return in_last_pass([=](FieldSpec& spec) {
    if (spec.dtype == DType::kUInt8)
      throw ArgumentError("it needs floating-point values; put ToTensor before it");
    if (std::max(std::ssize(mean), std::ssize(deviation)) > spec.channels) {
      throw ArgumentError(
          "it has values for three channels, but the images have one; give one mean and one std");
    }
    for (std::size_t c = 0; c < spec.scale.size(); ++c) {
      spec.offset[c] += mean[c % mean.size()] / spec.scale[c];
      spec.scale[c] /= deviation[c % deviation.size()];
    }
  });
}

Step channels_last(ArgumentReader& /*arguments*/) {
  return in_last_pass([](FieldSpec& spec) { spec.channels_last = true; });
}

constexpr OpEntry kOutputOps[] = {
    {"ToTensor",
     to_tensor,
     {},
     "Converts to float32 on the 0..1 scale. Without it, images stay uint8."},
    {"Normalize",
     normalize,
     {{{"mean", "numbers"}, {"std", "numbers"}}},
     "Subtracts `mean` and divides by `std`, per channel. It follows ToTensor."},
    {"ToDtype",
     to_dtype,
     {{{"dtype", "dtype"}, {"scale", "flag", "0"}}},
     "Converts a field's numbers. An image can become float16, bfloat16 or float32; with `scale`, "
     "uint8 goes to the 0..1 scale."},
    {"ChannelsLast",
     channels_last,
     {},
     "Gives batches of N×H×W×C. Their permute(0, 3, 1, 2) is PyTorch's channels_last, with no "
     "copy."},
};

}  // namespace

std::span<const OpEntry> output_ops() { return kOutputOps; }

}  // namespace headrace
