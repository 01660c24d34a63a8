// What we read and rewrite of an image before a library decodes it.

#include "formats/codecs/headers.h"
#include "formats/codecs/image.h"
#include "headrace/error.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  using namespace headrace;
  const ByteSpan input(data, size);
  exif_orientation(input);
  for (const bool is_mask : {false, true}) {
    const Bytes image = is_mask ? with_grey_palette(input) : Bytes(input.begin(), input.end());
    const std::string_view format = extent_in_header(image).format;
    if (format == "PNG") critical_png_chunks(image);
    if (format == "GIF") opaque_gif(image);
    if (format == "TIFF") opaque_tiff(image);
  }
  return 0;
} catch (const headrace::FormatError&) {
  return 0;
}
