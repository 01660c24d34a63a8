#include "formats/codecs/byte_fields.h"
#include "formats/codecs/image.h"
#include "formats/codecs/raster_formats.h"
#include "headrace/error.h"

namespace headrace {
namespace {

constexpr std::string_view kExifPrefix("Exif\0\0", 6);
constexpr int kUpright = 1;

// From the start of the EXIF segment's data to the end of the file, or nothing.
ByteSpan exif_of_jpeg(ByteSpan jpeg) {
  constexpr int kApplication1 = 0xe1;
  constexpr int kStartOfScan = 0xda;
  std::size_t at = 2;
  while (at + 4 <= jpeg.size() && jpeg[at + 1] != kStartOfScan) {
    const bool is_marker = jpeg[at] == 0xff && jpeg[at + 1] != 0xff;
    if (!is_marker) {
      ++at;
    } else if (jpeg[at + 1] == kApplication1 && has_text(jpeg, at + 4, kExifPrefix)) {
      return jpeg.subspan(at + 4);
    } else {
      at += 2 + big_endian_at(jpeg, at + 2, 2);
    }
  }
  return {};
}

// EXIF data has the layout of a TIFF, and the orientation is in its first directory.
int orientation_in(ByteSpan exif) {
  constexpr int kOrientationTag = 274;
  constexpr int kShortType = 3;
  constexpr int kEntryBytes = 12;
  if (has_text(exif, 0, kExifPrefix)) exif = exif.subspan(kExifPrefix.size());
  if (exif.empty()) return kUpright;
  const auto number_at = has_text(exif, 0, "MM") ? big_endian_at : little_endian_at;
  const std::int64_t directory = number_at(exif, 4, 4);
  const std::int64_t entries = number_at(exif, directory, 2);
  for (std::int64_t i = 0; i < entries; ++i) {
    const std::size_t entry = directory + 2 + kEntryBytes * i;
    if (number_at(exif, entry, 2) != kOrientationTag) continue;
    const int size = number_at(exif, entry + 2, 2) == kShortType ? 2 : 4;
    const std::int64_t orientation = number_at(exif, entry + 8, size);
    return orientation >= 1 && orientation <= 8 ? static_cast<int>(orientation) : kUpright;
  }
  return kUpright;
}

}  // namespace

int exif_orientation(ByteSpan bytes) try {
  const std::string_view suffix = image_suffix(bytes);
  if (suffix == "jpg") return orientation_in(exif_of_jpeg(bytes));
  if (suffix == "png") return orientation_in(png_chunk(bytes, "eXIf"));
  if (suffix == "webp") return orientation_in(webp_chunk(bytes, "EXIF"));
  if (suffix == "avif") return avif_orientation(bytes);
  return kUpright;
} catch (const FormatError&) {
  return kUpright;  // Damaged EXIF data does no harm to the pixels.
}

}  // namespace headrace
