#include "transforms/kernels/kernels.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "transforms/kernels/kernels.cc"
#include "base/simd.h"
// foreach_target.h comes before highway.h.
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

using Byte = std::uint8_t;
using Floats = hn::CappedTag<float, 16>;
using Integers = hn::RebindToSigned<Floats>;
using Narrow = hn::Rebind<Byte, Floats>;
constexpr int kLanes = static_cast<int>(hn::MaxLanes(Floats()));

using Vector = hn::Vec<Floats>;

HWY_INLINE Vector all(float value) { return hn::Set(Floats(), value); }
HWY_INLINE Vector load(const Byte* levels) {
  return hn::ConvertTo(Floats(), hn::PromoteTo(Integers(), hn::LoadU(Narrow(), levels)));
}

// Truncates, and clips to 0..255.
HWY_INLINE void store(Vector levels, Byte* to) {
  hn::StoreU(hn::DemoteTo(Narrow(), hn::ConvertTo(Integers(), levels)), Narrow(), to);
}

#if HEADRACE_SCALAR_TARGET
void map_row(const Byte* in, int width, const Levels& levels, Byte* out) {
  for (int x = 0; x < width; ++x) out[x] = levels[in[x]];
}
Levels prepared(const Levels& levels) { return levels; }
#elif HWY_TARGET == HWY_AVX3_DL  // It looks up 128 entries at once.
void map_row(const Byte* in, int width, const Levels& levels, Byte* out) {
  for (int x = 0; x < width; x += 64) {
    const __m512i pixels = _mm512_loadu_si512(in + x);
    const auto half = [&](const Byte* first) HWY_ATTR {
      return _mm512_permutex2var_epi8(_mm512_loadu_si512(first), pixels,
                                      _mm512_loadu_si512(first + 64));
    };
    _mm512_storeu_si512(out + x, _mm512_mask_blend_epi8(_mm512_movepi8_mask(pixels),
                                                        half(&levels[0]), half(&levels[128])));
  }
}
Levels prepared(const Levels& levels) { return levels; }
#else
// A shuffle looks up 16 entries, and gives 0 for a negative index. So within each half of the
// table, an index that falls by 16 at each step collects the differences up to its own 16.
Levels prepared(const Levels& levels) {
  Levels differences;
  for (int i = 0; i < 256; ++i) differences[i] = levels[i] ^ (i % 128 < 16 ? 0 : levels[i - 16]);
  return differences;
}

void map_row(const Byte* in, int width, const Levels& differences, Byte* HWY_RESTRICT out) {
  const hn::ScalableTag<std::int8_t> d;
  const auto* table = reinterpret_cast<const std::int8_t*>(differences.data());
  const auto look_up = [&](int first, hn::Vec<decltype(d)> index) HWY_ATTR {
    if (!HWY_ARCH_X86) index = hn::And(index, hn::Set(d, -113));  // x86 ignores the other bits.
    return hn::TableLookupBytesOr0(hn::LoadDup128(d, table + first), index);
  };
  for (int x = 0; x < width; x += static_cast<int>(hn::Lanes(d))) {
    auto low = hn::LoadU(d, reinterpret_cast<const std::int8_t*>(in + x));
    auto high = hn::Xor(low, hn::Set(d, -128));
    auto found = hn::Zero(d);
#pragma GCC unroll 8
    for (int first = 0; first < 128; first += 16) {
      found = hn::Xor(found, hn::Xor(look_up(first, low), look_up(128 + first, high)));
      low = hn::SaturatedSub(low, hn::Set(d, 16));
      high = hn::SaturatedSub(high, hn::Set(d, 16));
    }
    hn::StoreU(found, d, reinterpret_cast<std::int8_t*>(out + x));
  }
}
#endif

void map(const Pixels& from, const Table& table, const MutablePixels& to) {
  const bool dense = from.row_stride == from.width;
  for (int c = 0; c < from.channels; ++c) {
    HWY_ALIGN const Levels levels = prepared(table[c]);
    for (int y = 0; y < (dense ? 1 : from.height); ++y)
      map_row(from.row(c, y), dense ? from.height * from.width : from.width, levels, to.row(c, y));
  }
}

// Pillow's weights. Each step is exact, since the sum has 24 bits.
HWY_INLINE Vector grey_of(Vector red, Vector green, Vector blue) {
  return hn::Floor((red * all(19595 / 65536.0F) + green * all(38470 / 65536.0F)) +
                   (blue * all(7471 / 65536.0F) + all(0.5F)));
}

void to_grey(const Pixels& from, Byte* to) {
  const Byte* in = from.data;
  const std::ptrdiff_t area = from.plane_stride;
  for (std::ptrdiff_t i = 0; i < area; i += kLanes)
    store(grey_of(load(in + i), load(in + area + i), load(in + 2 * area + i)), to + i);
}

std::int64_t sum(ByteSpan levels) {
  constexpr std::size_t kPart = 1 << 20;  // Its sum fits in 32 bits.
  std::int64_t total = 0;
  for (std::size_t first = 0; first < levels.size(); first += kPart) {
    int part = 0;
    for (const Byte level : levels.subspan(first, std::min(kPart, levels.size() - first)))
      part += level;
    total += part;
  }
  return total;
}

template <typename Change>
HWY_INLINE void change_colours(const MutablePixels& image, const Change& change) {
  const std::ptrdiff_t area = image.plane_stride;
  // The last vector goes through a copy, since the next plane follows at once.
  Byte last[3][kLanes] = {};
  const std::ptrdiff_t whole = area / kLanes * kLanes;
  for (int c = 0; c < 3; ++c) std::memcpy(last[c], image.row(c, 0) + whole, area - whole);
  for (const bool is_last : {false, true}) {
    Byte* at = is_last ? reinterpret_cast<Byte*>(last) : image.data;
    const std::ptrdiff_t plane = is_last ? kLanes : area;
    for (const Byte* end = at + (is_last ? kLanes : whole); at < end; at += kLanes) {
      Vector red = load(at);
      Vector green = load(at + plane);
      Vector blue = load(at + 2 * plane);
      change(red, green, blue);
      store(red, at);
      store(green, at + plane);
      store(blue, at + 2 * plane);
    }
  }
  for (int c = 0; c < 3; ++c) std::memcpy(image.row(c, 0) + whole, last[c], area - whole);
}

void saturate(const MutablePixels& image, float factor) {
  change_colours(image, [factor](Vector& r, Vector& g, Vector& b) HWY_ATTR {
    const Vector grey = grey_of(r, g, b);
    r = grey + all(factor) * (r - grey);
    g = grey + all(factor) * (g - grey);
    b = grey + all(factor) * (b - grey);
  });
}

// The floor of 255 * share, as if the product were exact.
HWY_INLINE Vector level_of(Vector share) {
  const Vector level = hn::Floor(share * all(255));
  return level - hn::IfThenElseZero(share * all(256) - level < share, all(1));
}

// To 8-bit HSV and back. Hue and saturation are truncated, and one step of hue is up to six levels,
// so they are rounded at the same points as in Pillow.
void turn_hue(const MutablePixels& image, int by) {
  change_colours(image, [by](Vector& r, Vector& g, Vector& b) HWY_ATTR {
    const Vector max = hn::Max(r, hn::Max(g, b));
    const Vector range = max - hn::Min(r, hn::Min(g, b));
    const auto by_max = [&](Vector red, Vector green, Vector blue) HWY_ATTR {
      return hn::IfThenElse(r == max, red, hn::IfThenElse(g == max, green, blue));
    };
    const Vector after = by_max(g, b, r);
    const Vector before = by_max(b, r, g);
    const Vector primary = by_max(all(0), all(2), all(4));
    const Vector fall = (max - hn::Max(after, before)) / hn::Max(range, all(1));
    const Vector sixths =
        hn::IfThenElse(after < before, (primary - all(1)) + fall, (primary + all(1)) - fall);
    const Vector turns = sixths / all(6) + hn::IfThenElseZero(sixths < all(0), all(1));
    Vector hue = level_of(turns) + all(static_cast<float>(by & 255));
    hue = hue - hn::IfThenElseZero(hue > all(255), all(256));
    const Vector drop = max * level_of(range / hn::Max(max, all(1)));

    // A channel is highest within a sixth of a turn of its own hue, and lowest from two sixths
    // on.
    const Vector place = hue * all(6);
    const auto level = [&](Vector distance) HWY_ATTR {
      const Vector way = hn::Min(hn::Max(distance - all(255), all(0)), all(255));
      return max - hn::Floor(drop * way * all(1.0F / 65025) + all(0.5F));
    };
    r = level(all(765) - hn::Abs(place - all(765)));
    g = level(hn::Abs(place - all(510)));
    b = level(hn::Abs(place - all(1020)));
  });
}

std::array<Byte, 2> range(ByteSpan levels) {
  Byte min = 255;
  Byte max = 0;
  for (const Byte level : levels) {
    min = std::min(min, level);
    max = std::max(max, level);
  }
  return {min, max};
}

// Blends with Pillow's SMOOTH filter, which leaves the border as it is.
void sharpen(const Pixels& from, float factor, const MutablePixels& to) {
  const std::ptrdiff_t width = from.width;
  const std::ptrdiff_t area = from.plane_stride;
  for (int c = 0; c < from.channels; ++c) {
    const Byte* HWY_RESTRICT in = from.row(c, 0);
    Byte* HWY_RESTRICT out = to.row(c, 0);
    // As one long row; the columns at the sides are put right below.
    for (std::ptrdiff_t i = width + 1; i < area - width - 1; ++i) {
      const auto three = [&](std::ptrdiff_t at)
                             HWY_ATTR { return in[at - 1] + in[at] + in[at + 1]; };
      const auto sum = static_cast<std::uint16_t>(three(i - width) + three(i) + three(i + width) +
                                                  4 * in[i] + 6);
      out[i] = blend(sum / 13, in[i], factor);
    }
    std::memcpy(out, in, width);
    std::memcpy(out + area - width, in + area - width, width);
    for (std::ptrdiff_t i = 0; i < area; i += width) {
      out[i] = in[i];
      out[i + width - 1] = in[i + width - 1];
    }
  }
}

// In 16 bits, with six of them after the point. Two vectors at a time share each weight.
void blur(const Pixels& from, std::span<const std::int16_t> down,
          std::span<const std::int16_t> across, const MutablePixels& to) {
  const hn::CappedTag<std::int16_t, 32> d;
  const hn::Rebind<Byte, decltype(d)> bytes;
  const auto lanes = static_cast<int>(hn::Lanes(d));
  const auto weighted = [&](std::span<const std::int16_t> weights, const auto& pair) HWY_ATTR {
    auto first = hn::Zero(d);
    auto second = hn::Zero(d);
    for (std::ptrdiff_t k = 0; k < std::ssize(weights); ++k) {
      const auto weight = hn::Set(d, weights[k]);
      first = hn::Add(first, hn::MulFixedPoint15(pair(0, k), weight));
      second = hn::Add(second, hn::MulFixedPoint15(pair(lanes, k), weight));
    }
    return std::array{first, second};
  };
  std::vector<std::int16_t> memory(from.width + 4 * lanes);
  std::int16_t* const row = memory.data();
  const std::ptrdiff_t stride = from.row_stride;
  for (int c = 0; c < to.channels; ++c) {
    for (int y = 0; y < to.height; ++y) {
      const Byte* in = from.row(c, y + static_cast<int>(down.size()) - 1);
      for (int x = 0, width = from.width; x < width; x += 2 * lanes) {
        const auto sums = weighted(down, [&](int at, std::ptrdiff_t k) HWY_ATTR {
          return hn::ShiftLeft<6>(
              hn::Add(hn::PromoteTo(d, hn::LoadU(bytes, in + x + at - k * stride)),
                      hn::PromoteTo(d, hn::LoadU(bytes, in + x + at + k * stride))));
        });
        hn::StoreU(sums[0], d, row + x);
        hn::StoreU(sums[1], d, row + x + lanes);
      }
      Byte* out = to.row(c, y);
      for (int x = 0, width = to.width; x < width; x += 2 * lanes) {
        const std::int16_t* middle = row + x + across.size() - 1;
        const auto sums = weighted(across, [&](int at, std::ptrdiff_t k) HWY_ATTR {
          return hn::SaturatedAdd(hn::LoadU(d, middle + at - k), hn::LoadU(d, middle + at + k));
        });
        for (const int i : {0, 1}) {
          // Ties go to the even side, or the image would brighten.
          const auto half =
              hn::Add(hn::And(hn::ShiftRight<6>(sums[i]), hn::Set(d, 1)), hn::Set(d, 31));
          hn::StoreU(hn::DemoteTo(bytes, hn::ShiftRight<6>(hn::Add(sums[i], half))), bytes,
                     out + x + i * lanes);
        }
      }
    }
  }
}

// Where a stretch of the result's row reads: an offset from the first pixel of the source's margin,
// and how far past that pixel, right and down. Where the fill shows, it reads a pixel in vain.
struct Taps {
  static constexpr int kCount = 256;
  HWY_ALIGN int offsets[kCount];
  HWY_ALIGN float right[kCount];
  HWY_ALIGN float down[kCount];
  HWY_ALIGN float inside[kCount];
};

template <bool kPerspective>
void locate(const Pixels& from, const Warp& warp, int first, int count, int row, Taps& taps) {
  using Doubles = hn::CappedTag<double, 8>;
  const Doubles d;
  const hn::Rebind<std::int32_t, Doubles> di;
  const hn::Rebind<float, Doubles> df;
  const auto each = [&](double value) HWY_ATTR { return hn::Set(d, value); };
  const std::array<double, 8> m = warp.matrix;
  const auto width = each(from.width);
  const auto height = each(from.height);
  const auto stride = each(static_cast<double>(from.row_stride));
  const auto shift = each(warp.filter == Filter::kNearest ? 0 : kWarpMargin - 0.5);
  const double y = row + 0.5;
  auto x = hn::Iota(d, first) + each(0.5);
  for (int i = 0; i < count; i += static_cast<int>(hn::Lanes(d)), x = x + each(hn::Lanes(d))) {
    auto u = each(m[0]) * x + each(m[1] * y) + each(m[2]);
    auto v = each(m[3]) * x + each(m[4] * y) + each(m[5]);
    if constexpr (kPerspective) {
      const auto depth = each(m[6]) * x + each(m[7] * y) + each(1);
      u = u / depth;
      v = v / depth;
    }
    const auto inside =
        hn::And(hn::And(u >= each(0), u < width), hn::And(v >= each(0), v < height));
    u = hn::IfThenElseZero(inside, u) + shift;
    v = hn::IfThenElseZero(inside, v) + shift;
    hn::Store(hn::DemoteTo(di, hn::Floor(v) * stride + hn::Floor(u)), di, taps.offsets + i);
    hn::Store(hn::DemoteTo(df, u - hn::Floor(u)), df, taps.right + i);
    hn::Store(hn::DemoteTo(df, v - hn::Floor(v)), df, taps.down + i);
    hn::Store(hn::DemoteTo(df, hn::IfThenElseZero(inside, each(1))), df, taps.inside + i);
  }
}

// For the nearest pixel under an affine matrix, Pillow steps in 16.16 fixed point where that fits.
class FixedPoint {
 public:
  explicit FixedPoint(const Warp& warp) {
    const auto& m = warp.matrix;
    for (const int corner : {0, 1, 2, 3}) {
      const double x = (corner & 1) * warp.width;
      const double y = (corner >> 1) * warp.height;
      fits_ &= std::abs(x * m[0] + y * m[1] + m[2]) < 32768 &&
               std::abs(x * m[3] + y * m[4] + m[5]) < 32768;
    }
    for (int i = 0; fits_ && i < 6; ++i) {
      const double value = i % 3 == 2 ? m[i] + m[i - 2] * 0.5 + m[i - 1] * 0.5 : m[i];
      m_[i] = static_cast<std::int64_t>(std::floor(value * 65536 + 0.5));
    }
  }

  [[nodiscard]] bool fits() const { return fits_; }

  void locate(const Pixels& from, int first, int count, int row, Taps& taps) const {
    const auto m = m_;
    const unsigned width = from.width;
    const unsigned height = from.height;
    const auto stride = static_cast<unsigned>(from.row_stride);
    unsigned u = m[0] * first + m[1] * row + m[2];
    unsigned v = m[3] * first + m[4] * row + m[5];
    for (int i = 0; i < count; ++i, u += m[0], v += m[3]) {
      const unsigned x = static_cast<int>(u) >> 16;
      const unsigned y = static_cast<int>(v) >> 16;
      const int inside = -static_cast<int>((x < width) & (y < height));
      taps.offsets[i] = static_cast<int>(y * stride + x) & inside;
      taps.inside[i] = static_cast<float>(inside);
    }
  }

 private:
  bool fits_ = true;
  std::array<unsigned, 6> m_ = {};
};

// Where it only scales, Pillow adds the step up from pixel to pixel.
std::vector<int> stepped(double step, double start, int count, int size) {
  std::vector<int> positions(count);
  double at = start + step * 0.5;
  for (int& position : positions) {
    position = at >= 0 && at < size ? static_cast<int>(at) : -1;
    at += step;
  }
  return positions;
}

HWY_INLINE void store_inside(Vector levels, const Taps& taps, int i, int fill, Byte* out) {
  const auto outside = hn::Load(Floats(), taps.inside + i) == all(0);
  store(hn::IfThenElse(outside, all(static_cast<float>(fill)), levels), out + i);
}

// Plain loads, since a gather is slower on AMD's processors and on many of Intel's.
void sample_nearest(const Byte* plane, std::ptrdiff_t /*stride*/, const Taps& taps, int count,
                    int fill, Byte* HWY_RESTRICT out) {
#pragma GCC unroll 8
  for (int i = 0; i < count; ++i) out[i] = plane[taps.offsets[i]];
  for (int i = 0; i < count; i += kLanes) store_inside(load(out + i), taps, i, fill, out);
}

template <int kSide>
void sample(const Byte* plane, std::ptrdiff_t stride, const Taps& taps, int count, int fill,
            Byte* out) {
  // Four neighbours in a row, for each row.
  HWY_ALIGN std::int32_t fours[kSide][Taps::kCount];
  const Byte* first = plane - (kSide / 2 - 1) * (stride + 1);
  for (int i = 0; i < count; ++i) {
    const Byte* at = first + taps.offsets[i];
    for (int y = 0; y < kSide; ++y) std::memcpy(&fours[y][i], at + y * stride, 4);
  }
  const Integers di;
  for (int i = 0; i < count; i += kLanes) {
    const auto between = [](const auto& point, Vector t) HWY_ATTR {
      const Vector a = point(0);
      const Vector b = point(1);
      if constexpr (kSide == 2) {
        return a + (b - a) * t;
      } else {
        const Vector c = point(2);
        const Vector third = (b - a) + (point(3) - c);
        return b + t * ((c - a) + t * (((a - b) - third) + t * third));
      }
    };
    const auto row = [&](int y) HWY_ATTR __attribute__((always_inline)) {
      const auto four = hn::Load(di, fours[y] + i);
      return between(
          [&](int x) HWY_ATTR {
            return hn::ConvertTo(Floats(),
                                 hn::And(hn::ShiftRightSame(four, 8 * x), hn::Set(di, 255)));
          },
          hn::Load(Floats(), taps.right + i));
    };
    const Vector level = between(row, hn::Load(Floats(), taps.down + i));
    store_inside(level, taps, i, fill, out);
  }
}

void warp(const Pixels& from, const Warp& warp, const MutablePixels& to) {
  const auto& m = warp.matrix;
  const bool nearest = warp.filter == Filter::kNearest;
  const bool affine = m[6] == 0 && m[7] == 0;
  const bool scales = nearest && affine && m[1] == 0 && m[3] == 0;
  const auto columns = stepped(m[0], m[2], scales ? to.width : 0, from.width);
  const auto rows = stepped(m[4], m[5], scales ? to.height : 0, from.height);
  const FixedPoint fixed(warp);
  const auto sampler = nearest                            ? sample_nearest
                       : warp.filter == Filter::kBilinear ? sample<2>
                                                          : sample<4>;
  const std::ptrdiff_t margin = nearest ? 0 : kWarpMargin * (from.row_stride + 1);
  Taps taps = {};
  Byte levels[Taps::kCount];
  for (int y = 0; y < to.height; ++y) {
    for (int x = 0; x < to.width; x += Taps::kCount) {
      const int count = std::min(Taps::kCount, to.width - x);
      const int whole = (count + kLanes - 1) / kLanes * kLanes;
      if (scales) {
        for (int i = 0; i < count; ++i) {
          const bool inside = (rows[y] | columns[x + i]) >= 0;
          taps.offsets[i] = inside ? rows[y] * from.width + columns[x + i] : 0;
          taps.inside[i] = inside ? 1 : 0;
        }
      } else if (nearest && affine && fixed.fits()) {
        fixed.locate(from, x, whole, y, taps);
      } else {
        (affine ? locate<false> : locate<true>)(from, warp, x, whole, y, taps);
      }
      for (int c = 0; c < to.channels; ++c) {
        sampler(from.row(c, 0) - margin, from.row_stride, taps, whole, warp.fill[c], levels);
        std::memcpy(to.row(c, y) + x, levels, count);
      }
    }
  }
}

template <typename D>
HWY_INLINE void mix_halves(D d, hwy::float16_t* own, const hwy::float16_t* other, float share,
                           float rest) {
  const hn::Rebind<hwy::float16_t, D> halves;
  const auto mixed = hn::PromoteTo(d, hn::LoadU(halves, other)) * hn::Set(d, rest) +
                     hn::PromoteTo(d, hn::LoadU(halves, own)) * hn::Set(d, share);
  hn::StoreU(hn::DemoteTo(halves, mixed), halves, own);
}

void mix(DType dtype, void* own, const void* other, std::size_t count, double own_share) {
  const auto share = static_cast<float>(own_share);
  const auto rest = static_cast<float>(1 - own_share);
  if (dtype == DType::kFloat32) {
    auto* HWY_RESTRICT a = static_cast<float*>(own);
    const auto* HWY_RESTRICT b = static_cast<const float*>(other);
    for (std::size_t i = 0; i < count; ++i) a[i] = b[i] * rest + a[i] * share;
  } else if (dtype == DType::kBFloat16) {
    auto* HWY_RESTRICT a = static_cast<std::uint16_t*>(own);
    const auto* HWY_RESTRICT b = static_cast<const std::uint16_t*>(other);
    const auto real = [](std::uint32_t bits) HWY_ATTR { return std::bit_cast<float>(bits << 16); };
    for (std::size_t i = 0; i < count; ++i) {
      const auto bits = std::bit_cast<std::uint32_t>(real(b[i]) * rest + real(a[i]) * share);
      a[i] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
  } else {
    auto* a = static_cast<hwy::float16_t*>(own);
    const auto* b = static_cast<const hwy::float16_t*>(other);
    std::size_t i = 0;
    for (; i + kLanes <= count; i += kLanes) mix_halves(Floats(), a + i, b + i, share, rest);
    for (; i < count; ++i) mix_halves(hn::CappedTag<float, 1>(), a + i, b + i, share, rest);
  }
}

}  // namespace

const Kernels* all_kernels() {
  static constexpr Kernels kAll = {map, warp,  to_grey, saturate, turn_hue,
                                   sum, range, sharpen, blur,     mix};
  return &kAll;
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {

HWY_EXPORT(all_kernels);

const Kernels& kernels() { return *HWY_DYNAMIC_DISPATCH(all_kernels)(); }

}  // namespace headrace
#endif
