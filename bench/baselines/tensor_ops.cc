#include "bench/baselines/tensor_ops.h"

#include <ATen/ops/_upsample_bicubic2d_aa.h>
#include <ATen/ops/_upsample_bilinear2d_aa.h>
#include <ATen/ops/_upsample_nearest_exact2d.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/pad.h>
#include <ATen/ops/tensor.h>

#include <cmath>

#include "headrace/error.h"
#include "headrace/torch.h"

namespace headrace::baselines {
namespace {

using Values = std::vector<double>;
using Image = const at::Tensor&;

template <typename T = Values>
T argument(const Op& op, const std::string& name, const T& fallback = {}) {
  const auto found = op.arguments().find(name);
  return found == op.arguments().end() ? fallback : std::get<T>(found->second);
}

[[noreturn]] void refuse(const Op& op) {
  throw ArgumentError("the LibTorch baseline has no " + op.describe() +
                      "; use the loader headrace");
}

std::array<std::int64_t, 2> size_of(const Op& op) {
  const Values size = argument(op, "size");
  return {std::llround(size.front()), std::llround(size.back())};
}

at::Tensor crop(Image image, std::int64_t top, std::int64_t left, at::IntArrayRef size) {
  return image.narrow(1, top, size[0]).narrow(2, left, size[1]);
}

TensorOp pad(const Op& op) {
  const Values sides = argument(op, "padding", Values{0});  // Left, top, right, bottom.
  const Values fill = argument(op, "fill", Values{0});
  auto mode = argument<std::string>(op, "padding_mode", "constant");
  if (mode == "symmetric" || std::ranges::count(fill, fill[0]) != std::ssize(fill)) refuse(op);
  if (mode == "edge") mode = "replicate";
  Shape widths;
  for (const std::size_t side : {0, 2, 1, 3})
    widths.push_back(std::llround(sides[side % sides.size()]));
  return [=, none = widths == Shape(4, 0)](Image image, Random&) {
    if (none) return image;
    return mode == "constant" ? at::constant_pad_nd(image, widths, fill[0])
                              : at::pad(image, widths, mode);
  };
}

TensorOp random_crop(const Op& op) {
  if (argument(op, "pad_if_needed", Values{0})[0] != 0) refuse(op);
  return [size = size_of(op), padded = pad(op)](Image source, Random& random) {
    const at::Tensor image = padded(source, random);
    const std::int64_t top = random.below(image.size(1) - size[0] + 1);
    return crop(image, top, random.below(image.size(2) - size[1] + 1), size);
  };
}

TensorOp center_crop(const Op& op) {
  return [size = size_of(op)](Image image, Random&) {
    const auto margin = [&](int axis) {
      const auto spare = static_cast<double>(image.size(axis + 1) - size[axis]);
      return spare < 0 ? std::llround(std::ceil(spare / 2)) : std::llrint(spare / 2);
    };
    const std::int64_t top = margin(0);
    const std::int64_t left = margin(1);
    if (image.size(1) >= size[0] && image.size(2) >= size[1]) return crop(image, top, left, size);
    return at::constant_pad_nd(
        image, {-left, size[1] + left - image.size(2), -top, size[0] + top - image.size(1)});
  };
}

auto resizer(const Op& op) {
  return [filter = argument<std::string>(op, "interpolation", "bilinear")](Image image,
                                                                           at::IntArrayRef size) {
    const at::Tensor batch = image.unsqueeze(0);
    if (filter == "nearest") return at::_upsample_nearest_exact2d(batch, size)[0];
    if (filter == "bicubic") return at::_upsample_bicubic2d_aa(batch, size, false)[0];
    return at::_upsample_bilinear2d_aa(batch, size, false)[0];
  };
}

TensorOp resize(const Op& op) {
  if (argument(op, "max_size", Values{0})[0] != 0) refuse(op);
  return [size = size_of(op), keep_ratio = argument(op, "size").size() == 1, to = resizer(op)](
             Image image, Random&) {
    if (!keep_ratio) return to(image, size);
    const std::int64_t shorter = std::min(image.size(1), image.size(2));
    return to(image, {size[0] * image.size(1) / shorter, size[0] * image.size(2) / shorter});
  };
}

TensorOp random_resized_crop(const Op& op) {
  return [size = size_of(op), to = resizer(op), scale = argument(op, "scale", Values{0.08, 1}),
          ratio = argument(op, "ratio", Values{3.0 / 4, 4.0 / 3})](Image image, Random& random) {
    const std::int64_t height = image.size(1);
    const std::int64_t width = image.size(2);
    for (int attempt = 0; attempt < 10; ++attempt) {
      const double area = static_cast<double>(height * width) * random.uniform(scale[0], scale[1]);
      const double aspect = std::exp(random.uniform(std::log(ratio[0]), std::log(ratio[1])));
      const std::int64_t h = std::llrint(std::sqrt(area / aspect));
      const std::int64_t w = std::llrint(std::sqrt(area * aspect));
      if (h < 1 || w < 1 || h > height || w > width) continue;
      const std::int64_t top = random.below(height - h + 1);
      return to(crop(image, top, random.below(width - w + 1), {h, w}), size);
    }
    const auto h =
        std::min<std::int64_t>(height, std::llrint(static_cast<double>(width) / ratio[0]));
    const auto w =
        std::min<std::int64_t>(width, std::llrint(static_cast<double>(height) * ratio[1]));
    return to(crop(image, (height - h) / 2, (width - w) / 2, {h, w}), size);
  };
}

TensorOp flip(const Op& op, int axis) {
  return [axis, p = argument(op, "p", Values{0.5})[0]](Image image, Random& random) {
    return random.uniform() < p ? image.flip(axis) : image;
  };
}

// Always a copy, so that Normalize may work in place.
TensorOp convert(at::ScalarType type, bool scale) {
  // A tensor of the same type, since a plain number is wrapped and converted on every call.
  const at::Tensor full = at::tensor(255).to(type);
  return [=](Image values, Random&) {
    const at::Tensor converted =
        values.to(type, false, /*copy=*/true, at::MemoryFormat::Contiguous);
    return scale && values.scalar_type() == at::kByte ? converted.div_(full) : converted;
  };
}

TensorOp normalize(const Op& op) {
  const auto per_channel = [&](const char* name) {
    return at::tensor(argument(op, name)).to(at::kFloat).view({-1, 1, 1});
  };
  return [mean = per_channel("mean"), deviation = per_channel("std")](Image image, Random&) {
    return image.sub_(mean).div_(deviation);
  };
}

}  // namespace

TensorOp tensor_op(const Op& op) {
  const std::string& name = op.name();
  if (name == "Pad") return pad(op);
  if (name == "RandomCrop") return random_crop(op);
  if (name == "CenterCrop") return center_crop(op);
  if (name == "Resize") return resize(op);
  if (name == "RandomResizedCrop") return random_resized_crop(op);
  if (name == "RandomHorizontalFlip") return flip(op, 2);
  if (name == "RandomVerticalFlip") return flip(op, 1);
  if (name == "ToTensor") return convert(at::kFloat, /*scale=*/true);
  if (name == "Normalize") return normalize(op);
  if (name == "ToDtype") {
    return convert(to_torch(dtype_named(argument<std::string>(op, "dtype"))),
                   argument(op, "scale", Values{0})[0] != 0);
  }
  if (name == "ChannelsLast") return [](Image image, Random&) { return image.permute({1, 2, 0}); };
  refuse(op);
}

}  // namespace headrace::baselines
