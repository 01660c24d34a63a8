#include <algorithm>

#include "formats/codecs/byte_fields.h"
#include "formats/codecs/raster_formats.h"
#include "headrace/error.h"

#ifdef HEADRACE_WEBP_LACKS_HEADERS
#include "formats/codecs/declarations/libwebp.h"
#else
#include <webp/decode.h>
#endif

namespace headrace {
namespace {

[[noreturn]] void refuse_webp() { throw FormatError("the WebP is damaged or cut short"); }

// The size of what `stream` holds, at the top left.
Rect webp_extent(ByteSpan stream) {
  Rect extent;
  if (WebPGetInfo(stream.data(), stream.size(), &extent.width, &extent.height) == 0) refuse_webp();
  return extent;
}

// Decodes one frame into its place in `canvas`.
void draw_webp_frame(ByteSpan stream, int top, int left, const Raster& canvas) {
  const Rect extent = webp_extent(stream);
  if (top + extent.height > canvas.height || left + extent.width > canvas.width) refuse_webp();
  std::uint8_t* corner = canvas.row(top) + left * canvas.pixel_bytes();
  const std::size_t room = canvas.row(canvas.height) - corner;
  const auto stride = static_cast<int>(canvas.row_bytes());
  if (WebPDecodeRGBInto(stream.data(), stream.size(), corner, room, stride) == nullptr)
    refuse_webp();
}

}  // namespace

Raster decode_webp(ByteSpan webp, RasterMemory& memory) {
  constexpr int kAnimationFlag = 2;
  constexpr std::size_t kFrameHeaderBytes = 16;
  Raster raster{.bands = 3, .model = ColourModel::kRgb};
  const bool is_extended = has_text(webp, 12, "VP8X");
  if (is_extended) {
    memory.allocate(raster, little_endian_at(webp, 27, 3) + 1, little_endian_at(webp, 24, 3) + 1);
  } else {
    const Rect extent = webp_extent(webp);
    memory.allocate(raster, extent.height, extent.width);
  }
  if (!is_extended || (webp[20] & kAnimationFlag) == 0) {
    draw_webp_frame(webp, 0, 0, raster);
    return raster;
  }
  // The first frame of an animation lies on a black canvas. Finding it here saves depending on
  // libwebpdemux. Its header holds half of each coordinate.
  const ByteSpan frame = webp_chunk(webp, "ANMF");
  if (frame.size() < kFrameHeaderBytes) refuse_webp();
  const auto left = static_cast<int>(2 * little_endian_at(frame, 0, 3));
  const auto top = static_cast<int>(2 * little_endian_at(frame, 3, 3));
  std::fill(raster.samples, raster.row(raster.height), 0);
  draw_webp_frame(frame.subspan(kFrameHeaderBytes), top, left, raster);
  return raster;
}

// After the file's header, each chunk is a name, a size, and the data padded to an even size.
ByteSpan webp_chunk(ByteSpan webp, std::string_view name) {
  for (std::size_t at = 12; at + 8 <= webp.size();) {
    const std::size_t size = little_endian_at(webp, at + 4, 4);
    if (has_text(webp, at, name)) return bytes_at(webp, at + 8, size);
    at += 8 + size + size % 2;
  }
  return {};
}

}  // namespace headrace
