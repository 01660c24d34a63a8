#pragma once

#include <algorithm>

#include "formats/codecs/checks.h"
#include "formats/codecs/jpeg/syntax.h"

namespace headrace::jpeg {

// Which MCUs a region of a JPEG needs, and how libjpeg-turbo turns their blocks into pixels. The
// CPU's decoder and the GPU's both follow it.
struct RegionLayout {
  int height = 0;  // Of the image, after shrinking.
  int width = 0;
  int luma_size = 0;  // Samples to a block's side: 8, or fewer if the image is shrunk.
  int chroma_size = 0;

  // Whether chroma has half of the resolution, and whether it is then blended or only repeated.
  bool halved_down = false;
  bool halved_across = false;
  bool blend_down = false;
  bool blend_across = false;

  int first_row = 0;  // In MCUs.
  int end_row = 0;
  int first_column = 0;   // Where rows are entered, which is at an entry of the seek index,
  int wanted_column = 0;  // where samples are first needed,
  int end_column = 0;     // and where rows are left.
};

// `spacing` is the seek index's. Throws FormatError unless the shrunk image contains `region`.
inline RegionLayout lay_out_region(const Header& header, int spacing, const Rect& region,
                                   int shrink) {
  RegionLayout layout;
  layout.height = divide_up(header.height, shrink);
  layout.width = divide_up(header.width, shrink);
  check_region(region, layout.height, layout.width);

  // When it shrinks 4:2:0, libjpeg-turbo shrinks chroma less instead of upsampling it.
  layout.luma_size = 8 / shrink;
  const bool shrinks_chroma_less = shrink > 1 && header.mcu_blocks() == 6;
  layout.chroma_size = shrinks_chroma_less ? 2 * layout.luma_size : layout.luma_size;
  const int mcu_height = layout.luma_size * header.luma_rows;
  const int mcu_width = layout.luma_size * header.luma_columns;
  layout.halved_down = mcu_height > layout.chroma_size;
  layout.halved_across = mcu_width > layout.chroma_size;

  // It only repeats samples for the smallest blocks and the narrowest images.
  const bool blends = layout.luma_size > 1 && (!layout.halved_across || layout.width > 4);
  layout.blend_down = layout.halved_down && blends;
  layout.blend_across = layout.halved_across && blends;

  // Blending reads one chroma sample further.
  const int reach_down = layout.blend_down ? 1 : 0;
  const int reach_across = layout.blend_across ? 1 : 0;
  const int bottom = std::min(region.top + region.height + reach_down, layout.height);
  const int right = std::min(region.left + region.width + reach_across, layout.width);
  layout.first_row = std::max(region.top - reach_down, 0) / mcu_height;
  layout.end_row = divide_up(bottom, mcu_height);
  layout.wanted_column = std::max(region.left - reach_across, 0) / mcu_width;
  layout.first_column = layout.wanted_column / spacing * spacing;
  layout.end_column = divide_up(right, mcu_width);
  return layout;
}

}  // namespace headrace::jpeg
