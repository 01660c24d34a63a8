// The kernels, run by the real launcher on the stand-in driver, against the CPU's code.

#include <cstring>
#include <vector>

#include "base/numbers.h"
#include "formats/codecs/jpeg/indexed_decoder.h"
#include "random_crop.h"
#include "support/support.h"
#include "transforms/kernels/noise.h"
#include "transforms/run/batch_passes.h"
#include "transforms/run/lazy_image.h"

namespace headrace::gpu {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// Forward, backward and shuffled.
class GpuKernels : public testing::TestWithParam<int> {
 protected:
  GpuKernels() { TestGpu::set_order(GetParam()); }

  // Decodes all of each image, in a batch. The output is uint8 H×W×C, one image after the other.
  TestGpu::Result decode_whole(const std::vector<TestJpeg>& jpegs) {
    work_.start(static_cast<int>(jpegs.size()), {});
    std::size_t bytes = 0;
    for (int slot = 0; slot < std::ssize(jpegs); ++slot) {
      const auto [height, width] = jpegs[slot].size;
      SampleWork& sample = work_.sample(slot);
      sample.write(sample.decode(jpegs[slot].encoded(), {0, 0, height, width}, 3),
                   {{height}, {width}}, nullptr, {.channels_last = true}, {}, {0, bytes});
      bytes += std::size_t{3} * height * width;
    }
    return gpu_.run(work_, bytes);
  }

  Pixels draw_pixels(int channels, Size size) {
    const MutablePixels pixels = pixels_.pixels(channels, size.height, size.width);
    std::generate_n(pixels.data, channels * pixels.plane_stride, std::ref(random_));
    return pixels;
  }

  Random random_{7};
  TestGpu gpu_;
  BatchWork work_;
  Scratch pixels_;
};

INSTANTIATE_TEST_SUITE_P(InEachOrder, GpuKernels, testing::Values(0, 1, 2));

Bytes libjpeg_pixels(const TestJpeg& jpeg) {
  ReferenceImage image;
  EXPECT_TRUE(reference_decode(jpeg.bytes, 1, image));
  return image.pixels;
}

TEST_P(GpuKernels, RandomCropsOfEveryIndexedKindAreTheCpus) {
  CropComparer comparer;
  for (int batch = 0; batch < 10; ++batch) {
    std::vector<TestJpeg> jpegs(8);
    std::vector<Crop> crops;
    for (TestJpeg& jpeg : jpegs) {
      jpeg = draw_jpeg(random_, 100);
      if (one_in(random_, 8)) jpeg.index.clear();
      for (int i = 0; i < 3; ++i) crops.push_back(draw_crop(jpeg, random_, 48));
    }
    const std::size_t budget = batch % 2 == 0 ? SIZE_MAX : 200'000;
    EXPECT_THAT(comparer.differing(crops, budget), IsEmpty()) << "batch " << batch;
  }
}

TEST_P(GpuKernels, AnImageOfSeveralBlocksOfSegmentsIsLibjpegs) {
  const TestJpeg jpeg = TestJpeg::indexed(make_jpeg({200, 330, JCS_YCbCr, 2, 2}), 1);
  ASSERT_GT(jpeg.index.size() / 8, 2 * kBlockThreads);
  EXPECT_EQ(decode_whole({jpeg}).output, libjpeg_pixels(jpeg));
}

TEST_P(GpuKernels, DamageToTheStreamIsFoundOrGivesTheCpusPixels) {
  ImageDecoder cpu;
  int found = 0;
  for (int trial = 0; trial < 100; ++trial) {
    TestJpeg jpeg = draw_jpeg(random_, 48);
    if (!jpeg::IndexedDecoder::covers(jpeg.encoded()))
      GTEST_SKIP() << "with no SIMD target the CPU uses libjpeg, which treats damage otherwise";
    const std::size_t scan_bytes = jpeg::parse_header(jpeg.bytes)->scan.size();
    jpeg.bytes[jpeg.bytes.size() - 1 - random_.below(std::int64_t(scan_bytes))] = random_.bits();
    const TestGpu::Result result = decode_whole({jpeg});
    if (result.damaged.empty()) {
      const Rect whole{0, 0, jpeg.size.height, jpeg.size.width};
      EXPECT_EQ(result.output, interleaved(cpu.decode(jpeg.encoded(), whole, 3))) << trial;
    } else {
      ++found;
    }
  }
  EXPECT_GT(found, 20);
}

TEST_P(GpuKernels, ADamagedSampleIsNamedAndHarmsNoOther) {
  const TestJpeg sound = TestJpeg::indexed(make_jpeg({}), 2);
  TestJpeg cut = sound;
  std::fill(cut.bytes.end() - 600, cut.bytes.end() - 300, 0);
  TestJpeg bad_codes = sound;
  const ByteSpan codes = jpeg::parse_header(bad_codes.bytes)->components[0].dc_codes;
  bad_codes.bytes[&codes.back() - bad_codes.bytes.data()] = 0x7f;

  const TestGpu::Result result = decode_whole({cut, sound, bad_codes});
  EXPECT_THAT(result.damaged, ElementsAre(0, 2));
  const Bytes expected = libjpeg_pixels(sound);
  EXPECT_TRUE(std::ranges::equal(
      expected, std::span(result.output).subspan(expected.size(), expected.size())));
}

TEST_P(GpuKernels, AChainOfStepsIsLazyImages) {
  const TestJpeg jpeg = TestJpeg::indexed(make_jpeg({40, 56}), 2);
  Table inverted;
  for (Levels& levels : inverted) {
    for (int level = 0; level < 256; ++level) levels[level] = 255 - level;
  }
  const edit::Fill fill{{3, 4, 10, 20}, {1, 2, 3}};

  const StoredImage stored{{ImageFormat::kJpeg, 40, 56}, {}, jpeg.encoded()};
  LazyImage cpu;
  cpu.start(stored, 3, /*fast_decode=*/false);
  cpu.crop({2, 3, 30, 50});
  cpu.flip({.horizontal = true});
  cpu.map(inverted);
  cpu.resize({45, 31}, Filter::kBicubic);
  const MutablePixels filled = cpu.pixels().crop(fill.rect);
  for (int c = 0; c < 3; ++c) {
    for (int y = 0; y < filled.height; ++y) std::fill_n(filled.row(c, y), 20, fill.colour[c]);
  }
  cpu.resize({20, 20}, Filter::kBilinear);
  Bytes expected(3 * 20 * 20);
  cpu.write({}, expected.data());

  work_.start(1, {});
  SampleWork& sample = work_.sample(0);
  Image image = sample.decode(jpeg.encoded(), {0, 0, 40, 56}, 3).crop({2, 3, 30, 50});
  image = sample.show(image, {{30}, {50, 49, -1}}, &inverted);
  image = sample.resize(image, {30, 50, 45, 31, Filter::kBicubic, {0, 0, 45, 31}});
  image = sample.fill(image, fill);
  image = sample.resize(image, {45, 31, 20, 20, Filter::kBilinear, {0, 0, 20, 20}});
  sample.write(image, {{20}, {20}}, nullptr, {}, {}, {});
  EXPECT_EQ(gpu_.run(work_, expected.size()).output, expected);
}

TEST_P(GpuKernels, PatchesArePaintedInOrderAndPaddingSurroundsTheImage) {
  constexpr int kSide = 16;
  constexpr float kPadding = -3;
  const Pixels pixels = draw_pixels(3, {12, 14});
  const std::vector<Patch> patches = {
      {.rect = {1, 2, 8, 11}, .mean = {1, 2, 3}, .deviation = {4, 5, 6}, .has_noise = true},
      {.rect = {6, 0, 6, 4}, .mean = {7, 8, 9}}};

  std::vector<float> expected(3 * kSide * kSide, kPadding);
  Random noise = patches[0].noise;
  for (int c = 0; c < 3; ++c) {
    const auto row = [&](int y) { return &expected[(c * kSide + y) * kSide]; };
    for (int y = 0; y < 12; ++y) std::copy_n(pixels.row(c, y), 14, row(y));
    for (int y = 1; y < 9; ++y) {
      std::uint64_t bits = 0;
      for (int x = 0; x < 11; ++x) {
        bits = x % 5 == 0 ? noise.bits() : bits >> kNoiseBits;
        const float quantile = normal_quantiles()[bits % (1 << kNoiseBits)];
        row(y)[2 + x] = patches[0].mean[c] + patches[0].deviation[c] * quantile;
      }
    }
    for (int y = 6; y < 12; ++y) std::fill_n(row(y), 4, patches[1].mean[c]);
  }

  work_.start(1, {});
  SampleWork& sample = work_.sample(0);
  sample.write(sample.upload(pixels), {{12}, {14}}, nullptr, {DType::kFloat32}, patches, {});
  work_.pad(0, {kSide, kSide}, std::bit_cast<std::uint32_t>(kPadding));
  const Bytes output = gpu_.run(work_, expected.size() * sizeof(float)).output;
  EXPECT_EQ(std::memcmp(output.data(), expected.data(), output.size()), 0);
}

TEST_P(GpuKernels, MixUpAndCutMixAreTheCpus) {
  Scratch scratch;
  const auto run_on_cpu = [&](const std::unique_ptr<BatchPass>& pass) {
    for (std::int64_t item = 0; item < pass->item_count(); ++item) pass->run(item, scratch);
  };
  for (int trial = 0; trial < 30; ++trial) {
    const OutputFormat format = draw_format(random_);
    const ImageStack images{.dtype = format.dtype,
                            .channels_last = format.channels_last,
                            .count = draw_between(random_, 1, 5),
                            .channels = one_in(random_, 4) ? 1 : 3,
                            .height = draw_between(random_, 1, 20),
                            .width = draw_between(random_, 1, 40)};
    Shape shape = {images.count, images.channels, images.height, images.width};
    if (format.channels_last) std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
    const Array expected(format.dtype, shape);
    const Window window{{images.height}, {images.width}};
    work_.start(images.count, {});
    for (int slot = 0; slot < images.count; ++slot) {
      const Pixels pixels = draw_pixels(images.channels, {images.height, images.width});
      const std::size_t offset = expected.size_bytes() / images.count * slot;
      emit_scalar({pixels, window, &format, static_cast<char*>(expected.data()) + offset});
      SampleWork& sample = work_.sample(slot);
      sample.write(sample.upload(pixels), window, nullptr, format, {}, {0, offset});
    }
    const Rect rect = draw_part(random_, {images.height, images.width});
    run_on_cpu(paste_pass(expected, format.channels_last, rect, 1));
    work_.paste(images, rect);
    if (is_floating(format.dtype)) {
      const double share = random_.uniform();
      run_on_cpu(blend_pass(expected, share, 1));
      work_.blend(images, share);
    }
    const Bytes output = gpu_.run(work_, expected.size_bytes()).output;
    EXPECT_EQ(std::memcmp(output.data(), expected.data(), output.size()), 0) << trial;
  }
}

}  // namespace
}  // namespace headrace::gpu
