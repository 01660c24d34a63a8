#include <string_view>

#include "base/names.h"
#include "headrace/error.h"
#include "transforms/ops/arguments.h"
#include "transforms/ops/table.h"

namespace headrace {
namespace {

Node::Kind parse_to_tensor(const ArgumentReader& /*arguments*/) { return node::ToTensor(); }

Node::Kind parse_normalize(const ArgumentReader& arguments) {
  return node::Normalize{.mean = arguments.numbers("mean", {}, {-1e6, 1e6}),
                         .deviation = arguments.numbers("std", {}, {1e-6, 1e6})};
}

Node::Kind parse_to_dtype(const ArgumentReader& arguments) {
  const DType dtype = dtype_named(arguments.text("dtype"));
  if (!arguments.has("role")) return node::ToDtype{dtype, arguments.flag("scale")};
  if (arguments.flag("scale"))
    throw ArgumentError("only an image can be scaled; leave 'scale' out");
  constexpr std::string_view kNames[] = {"mask", "boxes", "keypoints"};
  constexpr Role kRoles[] = {Role::kMask, Role::kBoxes, Role::kKeypoints};
  return node::CastAnnotations{kRoles[index_named("role", arguments.text("role"), kNames)], dtype};
}

Node::Kind parse_channels_last(const ArgumentReader& /*arguments*/) { return node::ChannelsLast(); }

constexpr OpEntry kOutputOps[] = {
    {"ToTensor",
     parse_to_tensor,
     {},
     "Converts to float32 on the 0..1 scale. Without it, images stay uint8."},
    {"Normalize",
     parse_normalize,
     {{{"mean", "numbers"}, {"std", "numbers"}}},
     "Subtracts `mean` and divides by `std`, per channel. It follows ToTensor."},
    {"ToDtype",
     parse_to_dtype,
     {{{"dtype", "dtype"}, {"scale", "flag", "0"}, {"role", "name", ""}}},
     "Converts a field's numbers. An image can become float16, bfloat16 or float32; with `scale`, "
     "uint8 goes to the 0..1 scale. With a `role` of mask, boxes or keypoints, it converts those "
     "fields of the image instead."},
    {"ChannelsLast",
     parse_channels_last,
     {},
     "Gives batches of N×H×W×C. Their permute(0, 3, 1, 2) is PyTorch's channels_last, with no "
     "copy."},
};

}  // namespace

std::span<const OpEntry> output_ops() { return kOutputOps; }

}  // namespace headrace
