#pragma once

// Random JPEGs and random crops of them, each of which the CPU and the GPU can make.

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <span>
#include <vector>

#include "cuda_stand_in/test_gpu.h"
#include "formats/codecs/make_jpeg.h"
#include "headrace/random.h"

namespace headrace::gpu {

inline int draw_between(Random& random, int min, int max) {
  return min + static_cast<int>(random.below(max - min + 1));
}

inline bool one_in(Random& random, int count) { return random.below(count) == 0; }

inline Rect draw_part(Random& random, Size whole) {
  const int height = draw_between(random, 1, whole.height);
  const int width = draw_between(random, 1, whole.width);
  return {draw_between(random, 0, whole.height - height),
          draw_between(random, 0, whole.width - width), height, width};
}

struct TestJpeg {
  Bytes bytes;
  Bytes index;  // Empty if it can have none.
  Size size;

  // With `spacing` MCUs between the entries, however small the file. Requires one that has a
  // header.
  static TestJpeg indexed(Bytes bytes, int spacing) {
    const jpeg::Header header = *jpeg::parse_header(bytes);
    Bytes index = std::make_unique<jpeg::SeekIndexBuilder>()->build(header, spacing);
    return {std::move(bytes), std::move(index), {header.height, header.width}};
  }

  [[nodiscard]] EncodedImage encoded() const { return {bytes, index}; }
};

// Of any kind that has an index: grey or any subsampling, with or without restart markers, with the
// standard tables or its own. Some are a few pixels wide, and so tall that the resize turns round.
inline TestJpeg draw_jpeg(Random& random, int max_side) {
  while (true) {
    JpegRecipe recipe{.height = draw_between(random, 1, max_side),
                      .width = draw_between(random, 1, max_side),
                      .colors = one_in(random, 5) ? JCS_GRAYSCALE : JCS_YCbCr,
                      .luma_columns = draw_between(random, 1, 2),
                      .luma_rows = draw_between(random, 1, 2),
                      .quality = one_in(random, 4) ? 100 : draw_between(random, 1, 99),
                      .restart_interval = one_in(random, 3) ? draw_between(random, 1, 12) : 0,
                      .own_tables = one_in(random, 2),
                      .seed = static_cast<unsigned>(random.bits())};
    if (one_in(random, 10)) {
      recipe.height = draw_between(random, 300, 900);
      recipe.width = draw_between(random, 1, 6);
    }
    TestJpeg jpeg = TestJpeg::indexed(make_jpeg(recipe), draw_between(random, 1, 9));
    if (!jpeg.index.empty()) return jpeg;
  }
}

// A part of a JPEG, resized, seen through a window and a table, and written.
struct Crop {
  const TestJpeg* jpeg = nullptr;
  int channels = 3;
  int shrink = 1;
  Rect part;  // Of the shrunk image.
  Resizing resizing;
  Window window;
  std::optional<Table> table;
  OutputFormat format;

  [[nodiscard]] std::size_t bytes() const {
    return size_of(format.dtype) * channels * window.y.size * window.x.size;
  }

  // `input` is the part of `part` that the resize reads.
  [[nodiscard]] Rect region(const Rect& input) const {
    return {part.top + input.top, part.left + input.left, input.height, input.width};
  }
};

inline Axis draw_axis(Random& random, int size, bool pads) {
  const int before = pads ? draw_between(random, 0, 20) : 0;
  const int after = pads ? draw_between(random, 0, 20) : 0;
  if (one_in(random, 2)) return {before + size + after, -before, 1};
  return {before + size + after, size - 1 + after, -1};
}

inline OutputFormat draw_format(Random& random) {
  constexpr std::array kTypes = {DType::kUInt8, DType::kFloat16, DType::kBFloat16, DType::kFloat32};
  OutputFormat format{kTypes[random.below(kTypes.size())], one_in(random, 2)};
  for (int c = 0; c < 3; ++c) {
    format.offset[c] = static_cast<float>(random.uniform(0, 255));
    format.scale[c] = static_cast<float>(random.uniform(0.003, 0.03));
  }
  return format;
}

// The result has at most `max_side` pixels each way, and its padding.
inline Crop draw_crop(const TestJpeg& jpeg, Random& random, int max_side) {
  Crop crop{.jpeg = &jpeg, .channels = one_in(random, 10) ? 1 : 3};
  if (one_in(random, 5)) crop.shrink = 1 << draw_between(random, 1, 3);
  const Size whole{jpeg::divide_up(jpeg.size.height, crop.shrink),
                   jpeg::divide_up(jpeg.size.width, crop.shrink)};
  crop.part = one_in(random, 5) ? Rect{0, 0, whole.height, whole.width} : draw_part(random, whole);

  const auto draw_side = [&](int from) {
    return one_in(random, 6) && from <= max_side ? from : draw_between(random, 1, max_side);
  };
  const Size to{draw_side(crop.part.height), draw_side(crop.part.width)};
  constexpr std::array kFilters = {Filter::kNearest, Filter::kBilinear, Filter::kBicubic};
  const Filter filter = kFilters[random.below(kFilters.size())];
  const Rect wanted = one_in(random, 3) ? draw_part(random, to) : Rect{0, 0, to.height, to.width};
  crop.resizing = {crop.part.height, crop.part.width, to.height, to.width, filter, wanted};

  const bool pads = one_in(random, 5);
  crop.window = {draw_axis(random, wanted.height, pads), draw_axis(random, wanted.width, pads),
                 static_cast<PadMode>(random.below(4))};
  for (std::uint8_t& level : crop.window.fill) level = random.bits();
  if (one_in(random, 5)) {
    for (Levels& levels : crop.table.emplace()) std::ranges::generate(levels, std::ref(random));
  }
  crop.format = draw_format(random);
  return crop;
}

// The steps of LazyImage::write().
class CpuCropper {
 public:
  Bytes make(const Crop& crop) {
    const Rect region = crop.region(resizer_.prepare(crop.resizing));
    const Pixels decoded =
        decoder_.decode(crop.jpeg->encoded(), region, crop.channels, crop.shrink);
    Bytes out(crop.bytes());
    Emission emission{resizer_.run(decoded), crop.window, &crop.format, out.data()};
    if (crop.table) {
      const Pixels resized = emission.source;
      const MutablePixels mapped = mapped_.pixels(crop.channels, resized.height, resized.width);
      kernels().map(resized, *crop.table, mapped);
      emission.source = mapped;
      for (int c = 0; c < 3; ++c) emission.window.fill[c] = (*crop.table)[c][crop.window.fill[c]];
    }
    emit(emission, scratch_);
    return out;
  }

  // As the loader does with an image that has no index.
  Pixels decode(const Crop& crop, const Rect& region) {
    return decoder_.decode(crop.jpeg->encoded(), region, crop.channels, crop.shrink);
  }

 private:
  ImageDecoder decoder_;
  Resizer resizer_;
  Scratch mapped_;
  Scratch scratch_;
};

// Makes batches of crops on the GPU, and compares them with the CPU's.
class CropComparer {
 public:
  // Returns the places in `crops` of those that differ, or that the GPU finds damaged.
  std::vector<int> differing(std::span<const Crop> crops, std::size_t budget = SIZE_MAX) {
    work_.start(static_cast<int>(crops.size()), {});
    std::vector<std::size_t> offsets = {0};
    for (int slot = 0; slot < std::ssize(crops); ++slot) {
      record(crops[slot], work_.sample(slot), {0, offsets.back()});
      offsets.push_back(offsets.back() + aligned(crops[slot].bytes()));
    }
    const TestGpu::Result result = gpu_.run(work_, offsets.back(), budget);
    std::vector<int> slots;
    for (int slot = 0; slot < std::ssize(crops); ++slot) {
      const Bytes expected = cpu_.make(crops[slot]);
      const bool is_same = std::ranges::equal(
          expected, std::span(result.output).subspan(offsets[slot], expected.size()));
      if (!is_same || std::ranges::binary_search(result.damaged, slot)) slots.push_back(slot);
    }
    return slots;
  }

 private:
  void record(const Crop& crop, SampleWork& sample, Destination to) {
    const EncodedImage encoded = crop.jpeg->encoded();
    const Rect region = crop.region(source_of(crop.resizing));
    const Image source = can_decode(encoded)
                             ? sample.decode(encoded, region, crop.channels, crop.shrink)
                             : sample.upload(cpu_.decode(crop, region));
    const Table* table = crop.table ? &*crop.table : nullptr;
    sample.write(sample.resize(source, crop.resizing), crop.window, table, crop.format, {}, to);
  }

  TestGpu gpu_;
  BatchWork work_;
  CpuCropper cpu_;
};

}  // namespace headrace::gpu
