#include "formats/codecs/headers.h"

#include <algorithm>
#include <cctype>

#include "formats/codecs/image.h"
#include "headrace/error.h"

namespace headrace {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kExif = "Exif\0\0"sv;

bool has_text(ByteSpan bytes, std::size_t at, std::string_view text) {
  return bytes.size() >= at + text.size() &&
         std::string_view(reinterpret_cast<const char*>(&bytes[at]), text.size()) == text;
}

std::int64_t number_at(ByteSpan bytes, std::size_t at, int size, bool big_endian = false) {
  if (at + size > bytes.size()) throw FormatError("the image is cut short");
  std::int64_t value = 0;
  for (int i = 0; i < size; ++i) value = value << 8 | bytes[at + (big_endian ? i : size - 1 - i)];
  return value;
}

ImageExtent webp_header(ByteSpan bytes) {
  if (has_text(bytes, 12, "VP8X")) {
    return {"WebP", number_at(bytes, 24, 3) + 1, number_at(bytes, 27, 3) + 1};
  }
  if (has_text(bytes, 12, "VP8L")) {
    const std::int64_t sizes = number_at(bytes, 21, 4);
    return {"WebP", (sizes & 0x3fff) + 1, (sizes >> 14 & 0x3fff) + 1};
  }
  return {"WebP", number_at(bytes, 26, 2) & 0x3fff, number_at(bytes, 28, 2) & 0x3fff};
}

// Where the value of a tag in the first directory lies, and its size. EXIF data is a TIFF too.
struct TiffTag {
  std::size_t at = 0;
  int size = 0;
};

TiffTag find_tag(ByteSpan tiff, int tag) {
  constexpr int kShortType = 3;
  const auto number = [&](std::size_t at, int size) {
    return number_at(tiff, at, size, has_text(tiff, 0, "MM"));
  };
  const std::int64_t directory = number(4, 4);
  for (std::int64_t i = 0; i < number(directory, 2); ++i) {
    const std::size_t entry = directory + 2 + 12 * i;
    if (number(entry, 2) == tag) return {entry + 8, number(entry + 2, 2) == kShortType ? 2 : 4};
  }
  return {};
}

std::int64_t tag_value(ByteSpan tiff, int tag) {
  const auto [at, size] = find_tag(tiff, tag);
  return number_at(tiff, at, size, has_text(tiff, 0, "MM"));
}

// From one small value to another.
void set_tag(Bytes& tiff, int tag, std::uint8_t value) {
  const auto [at, size] = find_tag(tiff, tag);
  tiff[tiff[0] == 'M' ? at + size - 1 : at] = value;
}

// The chunk of this name in a PNG or a WebP, or nothing.
ByteSpan find_chunk(ByteSpan bytes, std::string_view name) {
  const bool png = bytes[0] != 'R';
  for (std::size_t at = png ? 8 : 12; at + 8 <= bytes.size();) {
    const std::size_t size = number_at(bytes, png ? at : at + 4, 4, png);
    if (size > bytes.size() - at - 8) break;
    if (has_text(bytes, png ? at + 4 : at, name)) return bytes.subspan(at + 8, size);
    at += 8 + size + (png ? 4 : size % 2);
  }
  return {};
}

ByteSpan exif_of_jpeg(ByteSpan jpeg) {
  for (std::size_t at = 2; at + 4 <= jpeg.size() && jpeg[at + 1] != 0xda;) {
    if (jpeg[at] != 0xff || jpeg[at + 1] == 0xff) {
      ++at;
    } else if (jpeg[at + 1] == 0xe1 && has_text(jpeg, at + 4, kExif)) {
      return jpeg.subspan(at + 4);
    } else {
      at += 2 + number_at(jpeg, at + 2, 2, true);
    }
  }
  return {};
}

void fill_grey(Bytes& bytes, std::size_t at, std::size_t colours, std::size_t stride) {
  for (std::size_t i = 0; i < colours * stride && at + i < bytes.size(); ++i)
    bytes[at + i] = i / stride;
}

ImageExtent bmp_header(ByteSpan bytes) {
  if (number_at(bytes, 14, 4) == 12)
    return {"BMP", number_at(bytes, 18, 2), number_at(bytes, 20, 2)};
  const std::int64_t height = static_cast<std::int32_t>(number_at(bytes, 22, 4));
  return {"BMP", number_at(bytes, 18, 4), std::abs(height)};  // Negative means top row first.
}

ImageExtent pnm_header(ByteSpan bytes) {
  std::size_t at = 2;
  const auto next_number = [&] {
    for (bool comment = false; at < bytes.size() && (comment || !std::isdigit(bytes[at])); ++at) {
      comment = bytes[at] == '#' || (comment && bytes[at] != '\n' && bytes[at] != '\r');
    }
    std::int64_t value = 0;
    for (; at < bytes.size() && std::isdigit(bytes[at]) && value <= kMaxPixels; ++at) {
      value = value * 10 + bytes[at] - '0';
    }
    return value;
  };
  return {"PNM", next_number(), next_number()};
}

}  // namespace

std::string_view image_suffix(ByteSpan bytes) {
  if (has_text(bytes, 0, "\xff\xd8")) return "jpg";
  if (has_text(bytes, 0, "\x89PNG\r\n\x1a\n")) return "png";
  if (has_text(bytes, 0, "RIFF") && has_text(bytes, 8, "WEBP")) return "webp";
  if (has_text(bytes, 0, "II*\0"sv) || has_text(bytes, 0, "MM\0*"sv)) return "tif";
  if (has_text(bytes, 0, "GIF8")) return "gif";
  if (has_text(bytes, 0, "BM")) return "bmp";
  const bool pnm = bytes.size() > 2 && bytes[0] == 'P' && bytes[1] >= '1' && bytes[1] <= '6' &&
                   std::isspace(bytes[2]);
  return pnm ? "pnm" : "";
}

ImageExtent extent_in_header(ByteSpan bytes) {
  constexpr int kWidthTag = 256, kHeightTag = 257;
  const std::string_view format = image_suffix(bytes);
  if (format == "png") return {"PNG", number_at(bytes, 16, 4, true), number_at(bytes, 20, 4, true)};
  if (format == "webp") return webp_header(bytes);
  if (format == "tif") return {"TIFF", tag_value(bytes, kWidthTag), tag_value(bytes, kHeightTag)};
  if (format == "gif") return {"GIF", number_at(bytes, 6, 2), number_at(bytes, 8, 2)};
  if (format == "bmp") return bmp_header(bytes);
  if (format == "pnm") return pnm_header(bytes);
  throw FormatError(bytes.empty() ? "the image is empty"
                                  : "it is not a JPEG, PNG, WebP, TIFF, BMP, GIF or PNM image");
}

int exif_orientation(ByteSpan bytes) try {
  constexpr int kOrientationTag = 274;
  const std::string_view format = image_suffix(bytes);
  ByteSpan exif;
  if (format == "jpg") exif = exif_of_jpeg(bytes);
  if (format == "png" || format == "webp")
    exif = find_chunk(bytes, format == "png" ? "eXIf" : "EXIF");
  if (has_text(exif, 0, kExif)) exif = exif.subspan(kExif.size());
  const std::int64_t orientation = exif.empty() ? 1 : tag_value(exif, kOrientationTag);
  return orientation >= 1 && orientation <= 8 ? static_cast<int>(orientation) : 1;
} catch (const FormatError&) {
  return 1;  // Damaged EXIF data does no harm to the pixels.
}

Bytes with_grey_palette(ByteSpan image) {
  constexpr int kPhotometricTag = 262, kPalette = 3, kGrey = 1;
  Bytes bytes(image.begin(), image.end());
  const std::string_view format = image_suffix(image);
  if (const ByteSpan palette = format == "png" ? find_chunk(image, "PLTE") : ByteSpan();
      !palette.empty()) {
    Bytes chunk = {0, 0, 3, 0, 'P', 'L', 'T', 'E'};
    for (int i = 0; i < 768; ++i) chunk.push_back(i / 3);
    chunk.insert(chunk.end(), {0xe2, 0xb0, 0x5d, 0x7d});  // Its CRC.
    const std::size_t at = palette.data() - image.data();
    bytes.resize(at - 8);
    for (const ByteSpan part :
         {ByteSpan(chunk), image.subspan(std::min(at + palette.size() + 4, image.size()))})
      bytes.insert(bytes.end(), part.begin(), part.end());
  } else if (format == "gif" && number_at(image, 10, 1) >= 0x80) {
    fill_grey(bytes, 13, 2 << (image[10] & 7), 3);
  } else if (format == "bmp" && number_at(image, 14, 4) >= 40 && number_at(image, 28, 2) <= 8) {
    const std::int64_t at = 14 + number_at(image, 14, 4);
    fill_grey(bytes, at, std::clamp<std::int64_t>((number_at(image, 10, 4) - at) / 4, 0, 256), 4);
  } else if (format == "tif" && tag_value(image, kPhotometricTag) == kPalette) {
    set_tag(bytes, kPhotometricTag, kGrey);
  }
  return bytes;
}

Bytes critical_png_chunks(ByteSpan png) {
  constexpr std::string_view kEnd = "\0\0\0\0IEND\xae\x42\x60\x82"sv;
  Bytes kept(png.begin(), png.begin() + 8);
  bool has_pixels = false;
  // Like Pillow, it forgives a cut that only takes what follows the pixels.
  for (std::size_t at = 8; at + 12 <= png.size() && !has_text(png, at + 4, "IEND");) {
    const std::size_t end = at + 12 + number_at(png, at, 4, true);
    const bool is_pixels = has_text(png, at + 4, "IDAT");
    if (end > png.size() && is_pixels) throw FormatError("the image is cut short");
    if (end > png.size()) break;
    if (std::isupper(png[at + 4])) kept.insert(kept.end(), &png[at], png.data() + end);
    has_pixels |= is_pixels;
    at = end;
  }
  if (!has_pixels) throw FormatError("the image is cut short");
  kept.insert(kept.end(), kEnd.begin(), kEnd.end());
  return kept;
}

Bytes opaque_gif(ByteSpan gif) {
  constexpr int kExtension = 0x21, kGraphicControl = 0xf9, kImage = 0x2c, kTrailer = 0x3b;
  const auto palette_bytes = [&](std::size_t flags) {
    return number_at(gif, flags, 1) >= 0x80 ? 6 << (gif[flags] & 7) : 0;
  };
  Bytes bytes(gif.begin(), gif.end());
  for (std::size_t at = 13 + palette_bytes(10);;) {
    const std::int64_t kind = number_at(gif, at, 1);
    if (kind != kExtension && kind != kImage) return bytes;
    if (kind == kExtension && number_at(gif, at + 1, 3) % 256 == kGraphicControl)
      bytes[at + 3] &= ~1;
    at += kind == kImage ? 11 + palette_bytes(at + 9) : 2;
    while (const std::int64_t size = number_at(gif, at++, 1)) at += size;
    if (kind != kImage) continue;
    bytes.resize(at);
    bytes.push_back(kTrailer);
    return bytes;
  }
}

Bytes opaque_tiff(ByteSpan tiff) {
  constexpr int kExtraSamplesTag = 338, kAssociated = 1, kUnassociated = 2;
  Bytes bytes(tiff.begin(), tiff.end());
  if (tag_value(tiff, kExtraSamplesTag) == kUnassociated)
    set_tag(bytes, kExtraSamplesTag, kAssociated);
  return bytes;
}

}  // namespace headrace
