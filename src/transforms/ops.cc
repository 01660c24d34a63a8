// The ops. To add one, write its function and its line in the table.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/names.h"
#include "base/numbers.h"
#include "headrace/error.h"
#include "transforms/step.h"

namespace headrace {
namespace {

constexpr int kMaxSide = 1 << 14;
constexpr int kUnbounded = 1 << 29;
constexpr ArgumentReader::Limits kSide{1, kMaxSide, true};

struct Size {
  int height;
  int width;
};

// Python's round(), which takes halves to the even side.
int rounded(double value) {
  return static_cast<int>(std::nearbyint(std::min<double>(value, kUnbounded)));
}

int draw_up_to(Random& random, int most) {
  return static_cast<int>(random.below(std::max(most, 0) + 1));
}

Size read_size(ArgumentReader& arguments) {
  const auto size = arguments.numbers("size", {1, 2}, kSide);
  return {static_cast<int>(size.front()), static_cast<int>(size.back())};
}

Padding read_padding(ArgumentReader& arguments, const ArgumentReader::Numbers& preset) {
  constexpr std::string_view kModes[] = {"constant", "edge", "reflect", "symmetric"};
  const auto sides = arguments.numbers("padding", {1, 2, 4}, {0, kMaxSide, true}, preset);
  const auto fill = arguments.numbers("fill", {1, 3}, {0, 255, true}, {0});
  const auto side = [&](std::size_t i) { return static_cast<int>(sides[i % sides.size()]); };
  const auto level = [&](std::size_t i) {
    return static_cast<std::uint8_t>(fill[i % fill.size()]);
  };
  return {side(0),
          side(1),
          side(2),
          side(3),
          enum_named<PadMode>("padding_mode", arguments.text("padding_mode", "constant"), kModes),
          {level(0), level(1), level(2)}};
}

Filter read_filter(ArgumentReader& arguments) {
  constexpr std::string_view kFilters[] = {"nearest", "bilinear", "bicubic"};
  return enum_named<Filter>("interpolation", arguments.text("interpolation", "bilinear"), kFilters);
}

void set_size(FieldSpec& spec, Size size) {
  spec.height = {size.height, size.height};
  spec.width = {size.width, size.width};
}

void require_pixels(const FieldSpec& spec) {
  if (spec.dtype != DType::kUInt8)
    throw ArgumentError("it works on 8-bit pixels; put it before ToTensor and Normalize");
}

// Padding is done on pixels, so after ToTensor it is right only while zero still means zero.
void check_fill(const FieldSpec& spec, const Padding& padding) {
  const auto zeros = [](const auto& values) { return std::ranges::count(values, 0) == 3; };
  if (padding.mode == PadMode::kConstant && !(zeros(padding.fill) && zeros(spec.offset)))
    require_pixels(spec);
  if (spec.channels == 1 && std::ranges::count(padding.fill, padding.fill[0]) != 3) {
    throw ArgumentError("'fill' is a colour, but the images have one channel; give one value");
  }
}

void plan_padding(FieldSpec& spec, const Padding& padding) {
  if ((padding.left | padding.top | padding.right | padding.bottom) != 0) check_fill(spec, padding);
  const auto grow = [](Extent& extent, int by) {
    extent = {std::min(extent.least + by, kUnbounded), std::min(extent.most + by, kUnbounded)};
  };
  grow(spec.height, padding.top + padding.bottom);
  grow(spec.width, padding.left + padding.right);
}

bool may_be_smaller(const FieldSpec& spec, Size size) {
  return spec.height.least < size.height || spec.width.least < size.width;
}

Step pad(ArgumentReader& arguments) {
  const Padding padding = read_padding(arguments, {});
  return {[=](FieldSpec& spec) { plan_padding(spec, padding); },
          [=](Canvas& image, Random&) { image.pad(padding); }};
}

Step random_crop(ArgumentReader& arguments) {
  const Size size = read_size(arguments);
  const Padding padding = read_padding(arguments, {0});
  const bool pad_if_needed = arguments.flag("pad_if_needed");
  return {
      [=](FieldSpec& spec) {
        plan_padding(spec, padding);
        if (may_be_smaller(spec, size) && !pad_if_needed) {
          throw ArgumentError(
              fmt::format("images may be as small as {}x{} here; add padding, set pad_if_needed, "
                          "or resize first",
                          spec.height.least, spec.width.least));
        }
        if (may_be_smaller(spec, size)) check_fill(spec, padding);
        set_size(spec, size);
      },
      [=](Canvas& image, Random& random) {
        image.pad(padding);
        if (pad_if_needed) {  // torchvision adds what is missing on both sides.
          const int x = std::max(0, size.width - image.width());
          const int y = std::max(0, size.height - image.height());
          image.pad({x, y, x, y, padding.mode, padding.fill});
        }
        const int top = draw_up_to(random, image.height() - size.height);
        image.crop({top, draw_up_to(random, image.width() - size.width), size.height, size.width});
      }};
}

Step center_crop(ArgumentReader& arguments) {
  const Size size = read_size(arguments);
  return {[=](FieldSpec& spec) {
            if (may_be_smaller(spec, size)) check_fill(spec, {});
            set_size(spec, size);
          },
          [=](Canvas& image, Random&) {
            const int x = std::max(0, size.width - image.width());
            const int y = std::max(0, size.height - image.height());
            image.pad({x / 2, y / 2, (x + 1) / 2, (y + 1) / 2});
            image.crop({rounded((image.height() - size.height) / 2.0),
                        rounded((image.width() - size.width) / 2.0), size.height, size.width});
          }};
}

template <void (Canvas::*kFlip)()>
Step random_flip(ArgumentReader& arguments) {
  const double p = arguments.number("p", {0, 1}, 0.5);
  return {[](FieldSpec&) {},
          [=](Canvas& image, Random& random) {
            if (random.uniform() < p) (image.*kFlip)();
          }};
}

// The longer side is truncated, as torchvision does.
Size with_shorter_side(Size image, int side, int max_size) {
  std::int64_t shorter = side;
  std::int64_t longer =
      shorter * std::max(image.height, image.width) / std::min(image.height, image.width);
  if (max_size > 0 && longer > max_size) {
    shorter = std::max<std::int64_t>(1, max_size * shorter / longer);
    longer = max_size;
  }
  const Size wide{static_cast<int>(shorter),
                  static_cast<int>(std::min<std::int64_t>(longer, kUnbounded))};
  return image.height <= image.width ? wide : Size{wide.width, wide.height};
}

Step resize(ArgumentReader& arguments) {
  const auto sides = arguments.numbers("size", {1, 2}, kSide);
  const Size size{static_cast<int>(sides.front()), static_cast<int>(sides.back())};
  const bool exact = sides.size() == 2;
  const Filter filter = read_filter(arguments);
  const auto max_size = static_cast<int>(arguments.number("max_size", {0, kMaxSide, true}, 0));
  if (max_size > 0 && (exact || max_size <= size.height)) {
    throw ArgumentError("'max_size' goes with a single 'size', and must be greater than it");
  }
  const auto target = [=](Size image) {
    return exact ? size : with_shorter_side(image, size.height, max_size);
  };
  return {[=](FieldSpec& spec) {
            require_pixels(spec);
            if (exact ||
                (spec.height.least == spec.height.most && spec.width.least == spec.width.most)) {
              set_size(spec, target({spec.height.least, spec.width.least}));
            } else {
              spec.height = spec.width =
                  max_size > 0 ? Extent{1, max_size} : Extent{size.height, kUnbounded};
            }
          },
          [=](Canvas& image, Random&) {
            const Size to = target({image.height(), image.width()});
            image.resize(to.height, to.width, filter);
          }};
}

struct Interval {
  double least;
  double most;
};

Interval read_interval(ArgumentReader& arguments, const std::string& name, double least,
                       const ArgumentReader::Numbers& preset) {
  const auto ends = arguments.numbers(name, {2}, {least, 1e6}, preset);
  if (ends[0] > ends[1])
    throw ArgumentError(
        fmt::format("'{}' starts above its end; give the lesser value first", name));
  return {ends[0], ends[1]};
}

// Ten tries at a crop that fits, and then the middle of the image.
Rect draw_crop(int height, int width, Interval scale, Interval ratio, Random& random) {
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area =
        static_cast<double>(height) * width * random.uniform(scale.least, scale.most);
    const double aspect = std::exp(random.uniform(std::log(ratio.least), std::log(ratio.most)));
    const Size size{rounded(std::sqrt(area / aspect)), rounded(std::sqrt(area * aspect))};
    if (size.height < 1 || size.height > height || size.width < 1 || size.width > width) continue;
    const int top = draw_up_to(random, height - size.height);
    return {top, draw_up_to(random, width - size.width), size.height, size.width};
  }
  Size size{height, width};
  const double aspect = static_cast<double>(width) / height;
  if (aspect < ratio.least) size.height = std::max(1, rounded(width / ratio.least));
  if (aspect > ratio.most) size.width = std::max(1, rounded(height * ratio.most));
  return {(height - size.height) / 2, (width - size.width) / 2, size.height, size.width};
}

Step random_resized_crop(ArgumentReader& arguments) {
  const Size size = read_size(arguments);
  const Interval scale = read_interval(arguments, "scale", 0, {0.08, 1.0});
  const Interval ratio = read_interval(arguments, "ratio", 1e-6, {3.0 / 4, 4.0 / 3});
  const Filter filter = read_filter(arguments);
  return {[=](FieldSpec& spec) {
            require_pixels(spec);
            set_size(spec, size);
          },
          [=](Canvas& image, Random& random) {
            image.crop(draw_crop(image.height(), image.width(), scale, ratio, random));
            image.resize(size.height, size.width, filter);
          }};
}

void convert_image(FieldSpec& spec, DType dtype, bool scale) {
  if (dtype == spec.dtype) return;
  if (!is_floating(dtype) || dtype == DType::kFloat64)
    throw ArgumentError("an image can become float16, bfloat16 or float32");
  if (scale && spec.dtype == DType::kUInt8) spec.scale.fill(1.0 / 255);
  spec.dtype = dtype;
}

Step to_tensor(ArgumentReader& /*arguments*/) {
  return {[](FieldSpec& spec) { convert_image(spec, DType::kFloat32, /*scale=*/true); }};
}

Step to_dtype(ArgumentReader& arguments) {
  const DType dtype = dtype_named(arguments.text("dtype"));
  const bool scale = arguments.flag("scale");
  return {.plan =
              [=](FieldSpec& spec) {
                if (spec.is_image) {
                  convert_image(spec, dtype, scale);
                } else if (scale) {
                  throw ArgumentError("only an image can be scaled; leave 'scale' out");
                }
                spec.dtype = dtype;
              },
          .images_only = false};
}

Step normalize(ArgumentReader& arguments) {
  const auto mean = arguments.numbers("mean", {1, 3}, {-1e6, 1e6});
  const auto deviation = arguments.numbers("std", {1, 3}, {1e-6, 1e6});
  return {[=](FieldSpec& spec) {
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
  }};
}

Step channels_last(ArgumentReader& /*arguments*/) {
  return {[](FieldSpec& spec) { spec.channels_last = true; }};
}

constexpr OpEntry kOps[] = {
    {"CenterCrop", center_crop},
    {"ChannelsLast", channels_last},
    {"Normalize", normalize},
    {"Pad", pad},
    {"RandomCrop", random_crop},
    {"RandomHorizontalFlip", random_flip<&Canvas::flip_horizontally>},
    {"RandomResizedCrop", random_resized_crop},
    {"RandomVerticalFlip", random_flip<&Canvas::flip_vertically>},
    {"Resize", resize},
    {"ToDtype", to_dtype},
    {"ToTensor", to_tensor},
};

}  // namespace

std::span<const OpEntry> op_table() { return kOps; }

}  // namespace headrace
