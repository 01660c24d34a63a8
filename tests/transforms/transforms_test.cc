#include "headrace/transforms.h"

#include "base/numbers.h"
#include "support/datasets.h"
#include "support/simd_targets.h"
#include "transforms/run/lazy_image.h"

namespace headrace {
namespace {

// The reference: each op makes a whole new image, a pixel at a time.
struct PlainImage {
  int channels;
  int height;
  int width;
  Bytes pixels;

  [[nodiscard]] std::uint8_t at(int c, int y, int x) const {
    return pixels[(c * height + y) * width + x];
  }

  template <typename Pixel>
  void become(int new_height, int new_width, const Pixel& pixel) {
    Bytes next;
    for (int i = 0; i < channels * new_height * new_width; ++i) {
      next.push_back(
          pixel(i / (new_height * new_width), i / new_width % new_height, i % new_width));
    }
    *this = {channels, new_height, new_width, next};
  }

  void pad(const edit::Pad& padding) {
    const auto inside = [&](int i, int size) {
      const int again = padding.mode == PadMode::kSymmetric ? 1 : 0;
      if (padding.mode == PadMode::kEdge || size == 1) return std::clamp(i, 0, size - 1);
      while (i < 0 || i >= size) i = i < 0 ? -i - again : 2 * (size - 1) - i + again;
      return i;
    };
    become(height + padding.top + padding.bottom, width + padding.left + padding.right,
           [&](int c, int y, int x) {
             y -= padding.top;
             x -= padding.left;
             const bool filled = padding.mode == PadMode::kConstant &&
                                 (y < 0 || y >= height || x < 0 || x >= width);
             return filled ? padding.fill[c] : at(c, inside(y, height), inside(x, width));
           });
  }

  void resize(int new_height, int new_width, Filter filter) {
    Scratch copy;  // For its slack.
    const MutablePixels source = copy.pixels(channels, height, width);
    std::ranges::copy(pixels, source.data);
    Resizer resizer;
    const Rect needed = resizer.prepare(
        {height, width, new_height, new_width, filter, {0, 0, new_height, new_width}});
    const Pixels resized = resizer.run(source.crop(needed));
    become(new_height, new_width, [&](int c, int y, int x) { return resized.row(c, y)[x]; });
  }

  [[nodiscard]] Bytes written(const OutputFormat& format) const {
    Bytes out(pixels.size() * size_of(format.dtype));
    const int area = height * width;
    for (int i = 0; i < channels * area; ++i) {
      const int c = format.channels_last ? i % channels : i / area;
      float value = pixels[c * area + (format.channels_last ? i / channels : i % area)];
      if (format.dtype != DType::kUInt8) value = (value - format.offset[c]) * format.scale[c];
      convert_numbers(DType::kFloat32, &value, format.dtype, &out[i * size_of(format.dtype)], 1);
    }
    return out;
  }
};

void apply_random_op(Random& random, PlainImage& plain, LazyImage& lazy) {
  const auto below = [&](int bound) { return static_cast<int>(random.below(bound)); };
  const int op = below(6);
  if (op == 0) {
    Rect rect{0, 0, 1 + below(plain.height),
              plain.width >= 32 && below(2) == 0 ? 32 : 1 + below(plain.width)};
    rect.top = below(plain.height - rect.height + 1);
    rect.left = below(plain.width - rect.width + 1);
    lazy.crop(rect);
    plain.become(rect.height, rect.width,
                 [&](int c, int y, int x) { return plain.at(c, y + rect.top, x + rect.left); });
  } else if (op == 1) {
    lazy.flip({.horizontal = true});
    plain.become(plain.height, plain.width,
                 [&](int c, int y, int x) { return plain.at(c, y, plain.width - 1 - x); });
  } else if (op == 2) {
    lazy.flip({.vertical = true});
    plain.become(plain.height, plain.width,
                 [&](int c, int y, int x) { return plain.at(c, plain.height - 1 - y, x); });
  } else if (op == 3) {
    const Resizing to{0, 0, 1 + below(6), 1 + below(48), static_cast<Filter>(below(3))};
    lazy.resize({to.to_height, to.to_width}, to.filter);
    plain.resize(to.to_height, to.to_width, to.filter);
  } else {
    const edit::Pad padding{
        below(20), below(3), below(20), below(3), static_cast<PadMode>(below(4)), {9, 130, 255}};
    lazy.pad(padding);
    plain.pad(padding);
  }
}

TEST(Transforms, AnyFusedChainEqualsItsOpsOneByOneOnEverySimdTarget) {
  on_every_simd_target([] {
    LazyImage lazy;
    Scratch source;
    Scratch out;
    for (int seed = 0; seed < 1200; ++seed) {
      Random random(seed);
      const int width = (seed % 4 == 0 ? 256 : 1) + seed % 67;  // Long rows stream otherwise.
      PlainImage plain{seed % 3 == 0 ? 1 : 3, 1 + seed % 5, width};
      plain.pixels = bytes_in(noise({plain.channels, plain.height, plain.width}, seed));
      const MutablePixels pixels = source.pixels(plain.channels, plain.height, plain.width);
      std::ranges::copy(plain.pixels, pixels.data);
      const StoredImage stored{{ImageFormat::kRaw, plain.height, plain.width}, pixels};
      lazy.start(stored, plain.channels, false);
      for (auto ops = random.below(5); ops > 0; --ops) apply_random_op(random, plain, lazy);

      constexpr DType kTypes[] = {DType::kUInt8, DType::kFloat16, DType::kBFloat16,
                                  DType::kFloat32};
      const OutputFormat format{
          kTypes[random.below(4)], random.below(2) == 0, {125.3F, 0, 113.9F}, {0.016F, 1, 0.003F}};
      const bool streams = random.below(2) == 0;
      Bytes expected = plain.written(format);
      expected.resize(expected.size() + 64, 0xee);  // Nothing may be written past the end.
      std::uint8_t* to = out.reserve(expected.size() + 8) + 4 * random.below(3);
      std::fill_n(to, expected.size(), 0xee);
      lazy.write(format, to, {}, streams);
      ASSERT_TRUE(std::equal(expected.begin(), expected.end(), to)) << "seed " << seed;
    }
  });
}

TEST(Transforms, EverySimdTargetGivesTheSameAugmentedBatches) {
  const TempDir dir;
  const Dataset dataset = write_dataset(
      dir / "a.hr", {Field::image("image"), Field::label("label")}, 70,
      [](std::int64_t i) { return Sample{noise({1 + i % 9, 1 + i * i % 300, 3}, i), i}; });
  for (const DType dtype : {DType::kFloat32, DType::kFloat16, DType::kBFloat16}) {
    Bytes expected;
    on_every_simd_target([&] {
      Loader loader(
          dataset, {.batch_size = 70, .prefetch = 1},
          {ColorJitter(0.5, 0.5, 0.5, 0.5), RandAugment(3), GaussianBlur(9), TimmRandAugment(),
           RandomPerspective(), RandomGrayscale(), RandomRotation(180, "nearest", /*expand=*/true),
           Resize({7, 45}), ToDtype(dtype), RandomErasing(0.5, {0.1, 0.3}, {0.1, 1}, "random"),
           MixUp(1, 70), CutMix()});
      const Bytes contents = contents_of(loader);
      if (expected.empty()) expected = contents;
      EXPECT_TRUE(contents == expected);
    });
  }
}

TEST(Transforms, LambdasGetStreamsThatTheSeedFixes) {
  const TempDir dir;
  const Dataset dataset = numbered_dataset(dir / "a.hr", 40);
  const auto dither = [](Array& values, Random& random) {
    for (std::uint8_t& byte : values.as<std::uint8_t>()) byte ^= random.below(2);
  };
  const Transforms ops = {
      Lambda(dither), RandomCrop(3),
      SampleLambda([&](auto& sample, Random& random) { dither(sample["label"], random); }),
      BatchLambda([&](Batch& batch, Random& random) { dither(batch.columns[0].values, random); })};
  const auto contents = [&](int threads, std::uint64_t seed) {
    Loader loader(dataset, {.batch_size = 7, .seed = seed, .threads = threads}, ops);
    return contents_of(loader);
  };
  EXPECT_EQ(contents(1, 0), contents(4, 0));
  EXPECT_NE(contents(1, 0), contents(1, 1));
}

TEST(Transforms, WhatALambdaThrowsIsNestedInAnErrorThatNamesTheSample) {
  const TempDir dir;
  const auto picky = [](Array& label, Random&) {
    if (label.as<std::int64_t>()[0] == 5) throw std::range_error("not five");
  };
  Loader loader(numbered_dataset(dir / "a.hr", 9), {.batch_size = 9},
                {{"label", {Lambda(picky, "picky")}}});
  try {
    loader.next();
    FAIL();
  } catch (const Error& error) {
    EXPECT_THAT(error.what(),
                testing::HasSubstr("(name-5): field 'label': Lambda(picky): not five"));
    EXPECT_THROW(std::rethrow_if_nested(error), std::range_error);
  }
}

TEST(Transforms, AFieldFollowsTheImageByItsRoleAlone) {
  const TempDir dir;
  Field mask = Field::image("mask", 1);
  mask.role = Role::kMask;
  const Dataset dataset = write_dataset(
      dir / "a.hr", {mask, Field::image("image", 1)}, 20,
      [](std::int64_t i) { return Sample{noise({9 + i, 30}, i), noise({9 + i, 30}, i)}; });
  Loader loader(dataset, {.batch_size = 20},
                {RandomAffine(30, {0.2, 0.2}), RandomCrop(12, 4), RandomVerticalFlip()});
  const Batch batch = *loader.next();
  EXPECT_EQ(batch["mask"].shape(), Shape({20, 12, 12}));
  EXPECT_EQ(bytes_in(batch["mask"]), bytes_in(batch["image"]));
}

TEST(Transforms, APipelineThatCannotWorkIsRefusedWhenTheLoaderIsBuilt) {
  const TempDir dir;
  const Dataset dataset =
      write_dataset(dir / "a.hr", {Field::image("image", 1), Field::label("label")}, 2,
                    [](std::int64_t i) { return Sample{noise({8 + i, 8}, 0), i}; });
  const std::pair<Transforms, const char*> cases[] = {
      {{}, "differ in size"},
      {{Resize(8)}, "differ in size"},
      {{RandomCrop(9)}, "RandomCrop(size=9): images may be as small as 8x8"},
      {{CenterCrop(8), Normalize(0.5, 0.5)}, "put ToTensor before it"},
      {{CenterCrop(8), ToTensor(), Normalize({0, 0, 0}, 1)}, "3 channels"},
      {{ToTensor(), Resize({8, 8}, "bicubic")}, "put it before ToTensor"},
      {{ToTensor(), Normalize(0.5, 0.5), RandomCrop(8, 1)}, "put it before ToTensor"},
      {{CenterCrop(8), ToDtype(DType::kInt32)}, "float16, bfloat16 or float32"},
      {{{"image", {CenterCrop(8)}}, {"label", {ToTensor()}}}, "field 'label': ToTensor()"},
      {{{"picture", {ToTensor()}}}, "unknown field 'picture'; the choices are: image, label"}};
  for (const auto& bad : cases) {
    EXPECT_THAT([&] { return Loader(dataset, {.batch_size = 2}, bad.first); },
                fails_with<ArgumentError>(bad.second));
  }
  EXPECT_THAT([] { return RandomHorizontalFlip(2); },
              fails_with<ArgumentError>("RandomHorizontalFlip: 'p' is 2"));
  EXPECT_THAT([] { return Op::make("ToTensor", {{"x", "y"}}); },
              fails_with<ArgumentError>("unknown argument 'x'"));
}

}  // namespace
}  // namespace headrace
