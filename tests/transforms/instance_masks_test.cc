#include "formats/codecs/instance_masks.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <tuple>
#include <vector>

#include "headrace/error.h"
#include "headrace/random.h"
#include "transforms/run/apply_edits.h"
#include "transforms/run/move_instance_masks.h"

namespace headrace {
namespace {

int between(Random& random, int min, int max) {
  return min + static_cast<int>(random.below(max - min + 1));
}

// An empty mask, a full one, and noise with runs of many lengths.
Array noisy_masks(Random& random, Size size) {
  Array masks(DType::kUInt8, {4, size.height, size.width});
  const std::span<std::uint8_t> values = masks.as<std::uint8_t>();
  const std::size_t area = values.size() / 4;
  std::fill_n(&values[area], area, 1);
  const int mean_run = between(random, 2, 60);
  for (std::size_t i = 2 * area; i < values.size(); ++i)
    values[i] = values[i - 1] ^ (random.below(mean_run) == 0 ? 1 : 0);
  return masks;
}

Bytes values_in(const Array& array) {
  const auto values = array.as<const std::uint8_t>();
  return {values.begin(), values.end()};
}

// Also sets `size` to that of the edit's result.
Edit random_mask_edit(Random& random, Size& size) {
  const Size before = size;
  switch (random.below(5)) {
    case 0:
      size = {between(random, 1, size.height), between(random, 1, size.width)};
      return edit::Crop{{between(random, 0, before.height - size.height),
                         between(random, 0, before.width - size.width), size.height, size.width}};
    case 1:
      return edit::Flip{random.below(2) == 0, random.below(2) == 0};
    case 2: {
      const std::uint8_t fill = random.below(4) == 0 ? 255 : 0;
      const edit::Pad padding{between(random, 0, 20),
                              between(random, 0, 20),
                              between(random, 0, 20),
                              between(random, 0, 20),
                              static_cast<PadMode>(random.below(4)),
                              {fill}};
      size = {padding.top + size.height + padding.bottom,
              padding.left + size.width + padding.right};
      return padding;
    }
    case 3:
      size = {between(random, 1, 90), between(random, 1, 90)};
      return edit::Resample{size, Filter::kNearest};
    default:
      return edit::Warp{{{0.9, 0.2, -1, -0.2, 0.9, 3, 0, 0}, size.height, size.width}};
  }
}

TEST(InstanceMasks, MoveToThePixelsThatPlainMasksGet) {
  LazyImage image;
  for (int seed = 0; seed < 1500; ++seed) {
    Random random(seed);
    const Size before{between(random, 1, 50), between(random, 1, 50)};
    const Array masks = noisy_masks(random, before);
    Size after = before;
    std::vector<Edit> edits(random.below(6));
    for (Edit& edit : edits) edit = random_mask_edit(random, after);

    const std::size_t area = masks.size_bytes() / 4;
    Bytes expected(4 * after.height * after.width);
    for (std::size_t object = 0; object < 4; ++object) {
      image.assign(Array::copy_of(DType::kUInt8, {before.height, before.width},
                                  &masks.as<std::uint8_t>()[object * area]));
      apply_edits(edits, image);
      image.write({}, &expected[object * after.height * after.width]);
    }
    const Array moved = move_instance_masks(InstanceMasks::from_array(masks), edits, after, image);
    ASSERT_EQ(values_in(moved), expected) << "seed " << seed;
  }
}

TEST(InstanceMasks, ComeBackFromTheirStoredBytes) {
  for (int seed = 0; seed < 200; ++seed) {
    Random random(seed);
    const Array masks = noisy_masks(random, {between(random, 1, 200), between(random, 1, 50)});
    const Array back = InstanceMasks::decode(InstanceMasks::from_array(masks).encode()).to_array();
    ASSERT_EQ(back.shape(), masks.shape());
    ASSERT_EQ(values_in(back), values_in(masks));
  }
}

TEST(InstanceMasks, TakeAnyOneValueForAnObjectButNoMapOfClasses) {
  const Bytes levels = {0, 255, 255, 0, 0, 1, 2, 0};
  const Array first = Array::copy_of(DType::kUInt8, {1, 2, 2}, levels.data());
  EXPECT_EQ(values_in(InstanceMasks::from_array(first).to_array()), (Bytes{0, 1, 1, 0}));
  const Array both = Array::copy_of(DType::kUInt8, {2, 2, 2}, levels.data());
  EXPECT_THROW(std::ignore = InstanceMasks::from_array(both), ArgumentError);
}

TEST(InstanceMasks, DamagedBytesAreRefusedOrStayInsideTheMask) {
  Random random(1);
  const Bytes stored = InstanceMasks::from_array(noisy_masks(random, {20, 30})).encode();
  for (std::size_t size = 0; size < stored.size(); ++size)
    EXPECT_THROW(std::ignore = InstanceMasks::decode(ByteSpan(stored).first(size)), FormatError);
  int refused = 0;
  for (int attempt = 0; attempt < 5000; ++attempt) {
    Bytes damaged = stored;
    damaged[random.below(std::ssize(stored))] = random.below(256);
    try {
      const InstanceMasks masks = InstanceMasks::decode(damaged);
      for (std::int64_t object = 0; object < masks.count(); ++object) {
        for (const PixelRun& run : masks.runs(object))
          ASSERT_LE(run.end, masks.height() * masks.width());
      }
    } catch (const FormatError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);

  // 17 empty masks of 2^14 by 2^14 would take over 4 GiB.
  Bytes huge = {1, 17, 0x80, 0x80, 1, 0x80, 0x80, 1};
  huge.resize(huge.size() + 17);
  EXPECT_THROW(std::ignore = InstanceMasks::decode(huge), FormatError);
}

}  // namespace
}  // namespace headrace
