#include "base/pixels.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "base/pixels.cc"
#include "base/simd.h"
// foreach_target.h comes before highway.h.
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

void interleave_rows(const Pixels& from, std::uint8_t* to) {
  const hn::ScalableTag<std::uint8_t> d;
  const int lanes = static_cast<int>(hn::Lanes(d));
  for (int y = 0; y < from.height; ++y) {
    int x = 0;
    for (; from.channels == 3 && x + lanes <= from.width;
         x += lanes, to += std::ptrdiff_t{3} * lanes) {
      hn::StoreInterleaved3(hn::LoadU(d, from.row(0, y) + x), hn::LoadU(d, from.row(1, y) + x),
                            hn::LoadU(d, from.row(2, y) + x), d, to);
    }
    for (; x < from.width; ++x) {
      for (int c = 0; c < from.channels; ++c) *to++ = from.row(c, y)[x];
    }
  }
}

void deinterleave_rows(const std::uint8_t* from, const MutablePixels& to) {
  const hn::CappedTag<std::uint8_t, 32> d;
  const int lanes = static_cast<int>(hn::Lanes(d));
  for (int y = 0; y < to.height; ++y) {
    if (to.channels == 1) {
      std::copy_n(from, to.width, to.row(0, y));
      from += to.width;
      continue;
    }
    int x = 0;
    for (; to.channels == 3 && x + lanes <= to.width;
         x += lanes, from += std::ptrdiff_t{3} * lanes) {
      hn::Vec<decltype(d)> red, green, blue;
      hn::LoadInterleaved3(d, from, red, green, blue);
      hn::StoreU(red, d, to.row(0, y) + x);
      hn::StoreU(green, d, to.row(1, y) + x);
      hn::StoreU(blue, d, to.row(2, y) + x);
    }
    for (; x < to.width; ++x) {
      for (int c = 0; c < to.channels; ++c) to.row(c, y)[x] = *from++;
    }
  }
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {

HWY_EXPORT(interleave_rows);
HWY_EXPORT(deinterleave_rows);

void interleave(const Pixels& from, std::uint8_t* to) {
  HWY_DYNAMIC_DISPATCH(interleave_rows)(from, to);
}

void deinterleave(const std::uint8_t* from, const MutablePixels& to) {
  HWY_DYNAMIC_DISPATCH(deinterleave_rows)(from, to);
}

}  // namespace headrace
#endif
