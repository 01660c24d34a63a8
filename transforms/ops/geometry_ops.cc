#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/names.h"
#include "headrace/error.h"
#include "transforms/ops/table.h"

namespace headrace {
namespace {

constexpr ArgumentReader::Limits kSide{1, kMaxSide};

Step lazy(std::function<void(FieldSpec&)> plan, Action::OnCanvas apply, bool is_random) {
  Step step = Step::simple(std::move(plan), std::move(apply));
  step.is_lazy = true;
  step.is_random = is_random;
  return step;
}

Size read_size(ArgumentReader& arguments) {
  const auto size = arguments.numbers("size", {1, 2}, kSide);
  return {static_cast<int>(size.front()), static_cast<int>(size.back())};
}

Padding read_padding(ArgumentReader& arguments) {
  constexpr std::string_view kModes[] = {"constant", "edge", "reflect", "symmetric"};
  const auto sides = arguments.numbers("padding", {1, 2, 4}, {0, kMaxSide});
  const auto side = [&](std::size_t i) { return static_cast<int>(sides[i % sides.size()]); };
  return {side(0),
          side(1),
          side(2),
          side(3),
          enum_named<PadMode>("padding_mode", arguments.text("padding_mode"), kModes),
          arguments.fill()};
}

// Padding is done on pixels, so after ToTensor it is right only while zero still means zero.
void check_padding(const FieldSpec& spec, const Padding& padding) {
  const auto zeros = [](const auto& values) { return std::ranges::count(values, 0) == 3; };
  if (padding.mode == PadMode::kConstant && !(zeros(padding.fill) && zeros(spec.offset)))
    spec.require_pixels();
  check_fill(spec, padding.fill);
}

void plan_padding(FieldSpec& spec, const Padding& padding) {
  if ((padding.left | padding.top | padding.right | padding.bottom) != 0)
    check_padding(spec, padding);
  const auto grow = [](Extent& extent, int by) {
    extent = {std::min(extent.least + by, kUnbounded), std::min(extent.most + by, kUnbounded)};
  };
  grow(spec.height, padding.top + padding.bottom);
  grow(spec.width, padding.left + padding.right);
}

bool may_be_smaller(const FieldSpec& spec, Size size) {
  return !spec.size_is_open && (spec.height.least < size.height || spec.width.least < size.width);
}

Step pad(ArgumentReader& arguments) {
  const Padding padding = read_padding(arguments);
  return lazy([=](FieldSpec& spec) { plan_padding(spec, padding); },
              [=](Canvas& image, Random&) { image.pad(padding); }, /*is_random=*/false);
}

Step random_crop(ArgumentReader& arguments) {
  const Size size = read_size(arguments);
  const Padding padding = read_padding(arguments);
  const bool pad_if_needed = arguments.flag("pad_if_needed");
  return lazy(
      [=](FieldSpec& spec) {
        plan_padding(spec, padding);
        if (may_be_smaller(spec, size) && !pad_if_needed) {
          throw ArgumentError(
              fmt::format("images may be as small as {}x{} here; add padding, set pad_if_needed, "
                          "or resize first",
                          spec.height.least, spec.width.least));
        }
        if (may_be_smaller(spec, size)) check_padding(spec, padding);
        spec.set_size(size);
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
      },
      /*is_random=*/true);
}

Step center_crop(ArgumentReader& arguments) {
  const Size size = read_size(arguments);
  return lazy(
      [=](FieldSpec& spec) {
        if (may_be_smaller(spec, size)) check_padding(spec, {});
        spec.set_size(size);
      },
      [=](Canvas& image, Random&) {
        const int x = std::max(0, size.width - image.width());
        const int y = std::max(0, size.height - image.height());
        image.pad({x / 2, y / 2, (x + 1) / 2, (y + 1) / 2});
        image.crop({rounded((image.height() - size.height) / 2.0),
                    rounded((image.width() - size.width) / 2.0), size.height, size.width});
      },
      /*is_random=*/false);
}

template <void (Canvas::*kFlip)()>
Step random_flip(ArgumentReader& arguments) {
  const double p = arguments.probability();
  return lazy([](FieldSpec&) {},
              [=](Canvas& image, Random& random) {
                if (random.uniform() < p) (image.*kFlip)();
              },
              /*is_random=*/true);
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
  const Filter filter = arguments.filter();
  const auto max_size = arguments.integer("max_size", {0, kMaxSide});
  if (max_size > 0 && (exact || max_size <= size.height)) {
    throw ArgumentError("'max_size' goes with a single 'size', and must be greater than it");
  }
  const auto target = [=](Size image) {
    return exact ? size : with_shorter_side(image, size.height, max_size);
  };
  return lazy(
      [=](FieldSpec& spec) {
        spec.require_pixels();
        if (exact || spec.has_one_size()) {
          spec.set_size(target({spec.height.least, spec.width.least}));
        } else {
          spec.height = spec.width =
              max_size > 0 ? Extent{1, max_size} : Extent{size.height, kUnbounded};
        }
      },
      [=](Canvas& image, Random&) {
        const Size to = target({image.height(), image.width()});
        image.resize(to.height, to.width, filter);
      },
      /*is_random=*/false);
}

// Ten tries at a crop that fits, and then the middle of the image.
Rect draw_crop(int height, int width, Interval scale, Interval ratio, Random& random) {
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = static_cast<double>(height) * width * scale.draw(random);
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
  const Interval scale = arguments.interval("scale", {0, 1e6});
  const Interval ratio = arguments.interval("ratio", {1e-6, 1e6});
  const Filter filter = arguments.filter();
  return lazy(
      [=](FieldSpec& spec) {
        spec.require_pixels();
        spec.set_size(size);
      },
      [=](Canvas& image, Random& random) {
        image.crop(draw_crop(image.height(), image.width(), scale, ratio, random));
        image.resize(size.height, size.width, filter);
      },
      /*is_random=*/true);
}

Step random_resize(ArgumentReader& arguments) {
  const int least = arguments.integer("min_size", kSide);
  const int beyond = arguments.integer("max_size", {least + 1.0, kMaxSide});
  const Filter filter = arguments.filter();
  return lazy(
      [=](FieldSpec& spec) {
        spec.require_pixels();
        spec.height = spec.width = {least, kUnbounded};
      },
      [=](Canvas& image, Random& random) {
        const Size to = with_shorter_side({image.height(), image.width()},
                                          least + draw_up_to(random, beyond - least - 1), 0);
        image.resize(to.height, to.width, filter);
      },
      /*is_random=*/true);
}

constexpr OpEntry kGeometryOps[] = {
    {"RandomCrop",
     random_crop,
     {{{"size", "ints"},
       {"padding", "ints", "0"},
       {"pad_if_needed", "flag", "0"},
       {"fill", "ints", "0"},
       {"padding_mode", "name", "constant"}}},
     "Pads as Pad does, then crops at a random place. `size` is a side, or (height, width)."},
    {"CenterCrop",
     center_crop,
     {{{"size", "ints"}}},
     "Crops the middle. `size` is a side, or (height, width)."},
    {"Pad",
     pad,
     {{{"padding", "ints"}, {"fill", "ints", "0"}, {"padding_mode", "name", "constant"}}},
     "Pads all sides, (left and right, top and bottom), or (left, top, right, bottom). "
     "`padding_mode` is constant, edge, reflect or symmetric."},
    {"RandomHorizontalFlip",
     random_flip<&Canvas::flip_horizontally>,
     {{{"p", "number", "0.5"}}},
     "Swaps left and right, with probability `p`."},
    {"RandomVerticalFlip",
     random_flip<&Canvas::flip_vertically>,
     {{{"p", "number", "0.5"}}},
     "Swaps top and bottom, with probability `p`."},
    {"Resize",
     resize,
     {{{"size", "ints"}, {"interpolation", "filter", "bilinear"}, {"max_size", "limit", "0"}}},
     "Resizes to (height, width), or so that the shorter side is `size`. `interpolation` is "
     "bilinear, bicubic or nearest. `max_size` limits the longer side."},
    {"RandomResize",
     random_resize,
     {{{"min_size", "int"}, {"max_size", "int"}, {"interpolation", "filter", "bilinear"}}},
     "Resizes the shorter side to at least `min_size`, and less than `max_size`."},
    {"RandomResizedCrop",
     random_resized_crop,
     {{{"size", "ints"},
       {"scale", "numbers", "0.08, 1.0"},
       {"ratio", "numbers", "3/4, 4/3"},
       {"interpolation", "filter", "bilinear"}}},
     "Crops a random share of the area (`scale`) and aspect (`ratio`), and resizes to `size`."},
};

}  // namespace

std::span<const OpEntry> geometry_ops() { return kGeometryOps; }

}  // namespace headrace
