// Every format but JPEG, from the file to pixels and to a mask, and the EXIF data of all.

#include "formats/codecs/image.h"
#include "formats/codecs/raster_formats.h"
#include "headrace/error.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  using namespace headrace;
  const ByteSpan input(data, size);
  exif_orientation(input);
  RasterMemory memory(1 << 20);  // Large images would only slow the search.
  const Raster raster = decode_raster(input, memory);
  const Rect whole{0, 0, raster.height, raster.width};
  Scratch planes;
  to_pixels(raster, whole, planes);
  if (raster.is_deep()) {
    to_bands(raster);
    to_mask_array(raster);
  }
  to_mask(raster, whole, planes);
  return 0;
} catch (const headrace::FormatError&) {
  return 0;
}
