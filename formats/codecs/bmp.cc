// BMP has no library of its own. A file is a header of 14 bytes, an info header, perhaps bit masks
// and a palette, and then the rows: the last one first, each padded to a multiple of four bytes.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <string_view>

#include "formats/codecs/byte_fields.h"
#include "formats/codecs/checks.h"
#include "formats/codecs/raster_formats.h"
#include "headrace/error.h"

namespace headrace {
namespace {

enum class BmpCompression : std::uint32_t { kNone = 0, kRle8 = 1, kRle4 = 2, kBitMasks = 3 };

struct BmpHeader {
  std::int64_t height = 0;
  std::int64_t width = 0;
  bool is_top_down = false;
  int bits = 0;  // Of a pixel.
  BmpCompression compression = BmpCompression::kNone;
  std::int64_t colours = 0;  // In the palette.
  std::size_t colour_bytes = 4;
  std::size_t palette_at = 0;
  std::size_t pixels_at = 0;

  // The row of the image that the file holds in place number `stored`.
  [[nodiscard]] int row_of(std::int64_t stored) const {
    return static_cast<int>(is_top_down ? stored : height - 1 - stored);
  }
};

BmpHeader read_bmp_header(ByteSpan bmp) {
  constexpr int kOs2HeaderBytes = 12;
  BmpHeader header;
  const std::int64_t info_bytes = little_endian_at(bmp, 14, 4);
  if (info_bytes == kOs2HeaderBytes) {
    header.width = little_endian_at(bmp, 18, 2);
    header.height = little_endian_at(bmp, 20, 2);
    header.bits = static_cast<int>(little_endian_at(bmp, 24, 2));
    header.colour_bytes = 3;
  } else if (info_bytes >= 40) {
    const std::int64_t signed_height = static_cast<std::int32_t>(little_endian_at(bmp, 22, 4));
    header.width = little_endian_at(bmp, 18, 4);
    header.height = std::abs(signed_height);
    header.is_top_down = signed_height < 0;
    check_image_size(header.height, header.width);
    header.bits = static_cast<int>(little_endian_at(bmp, 28, 2));
    header.compression = static_cast<BmpCompression>(little_endian_at(bmp, 30, 4));
    header.colours = little_endian_at(bmp, 46, 4);
  } else {
    throw FormatError(fmt::format("the BMP has an unknown header, of {} bytes", info_bytes));
  }
  if (std::ranges::count(std::array{1, 4, 8, 16, 24, 32}, header.bits) == 0)
    throw FormatError(
        fmt::format("the BMP has {} bits a pixel, which is not supported", header.bits));
  if (header.bits > 8) {
    header.colours = 0;
  } else if (header.colours == 0) {
    header.colours = 1 << header.bits;
  }
  header.palette_at = 14 + info_bytes;
  header.pixels_at = little_endian_at(bmp, 10, 4);
  // Some writers leave the offset out, or forget to count the palette.
  if (header.pixels_at == 0 || header.pixels_at == header.palette_at)
    header.pixels_at = header.palette_at + header.colours * header.colour_bytes;
  return header;
}

void read_bmp_palette(ByteSpan bmp, const BmpHeader& header, Raster& raster) {
  const ByteSpan rest = bmp.subspan(std::min(header.palette_at, bmp.size()));
  const auto colours = static_cast<int>(
      std::min<std::size_t>({raster.palette.size(), static_cast<std::size_t>(header.colours),
                             rest.size() / header.colour_bytes}));
  for (int i = 0; i < colours; ++i) {
    const std::uint8_t* bgr = &rest[i * header.colour_bytes];
    raster.palette[i] = {bgr[2], bgr[1], bgr[0]};
  }
  raster.use_palette(colours);
  // Pillow drops a palette of plain greys, and then takes the pixels to have 1 or 8 bits.
  const Palette& palette = raster.palette;
  const bool is_black_and_white = colours == 2 && std::ranges::count(palette[0], 0) == 3 &&
                                  std::ranges::count(palette[1], 255) == 3;
  const bool is_plain_grey = colours != 2 && raster.model == ColourModel::kGrey;
  if (header.compression == BmpCompression::kNone &&
      ((is_black_and_white && header.bits != 1) || (is_plain_grey && header.bits != 8))) {
    raster.unsupported_feature = "a grey BMP palette that does not suit its bits a pixel";
  }
}

// Where red, green and blue lie in a pixel of 16 bits or more.
std::array<std::uint32_t, 3> bmp_masks(ByteSpan bmp, const BmpHeader& header) {
  std::array<std::uint32_t, 3> masks{};
  if (header.compression == BmpCompression::kBitMasks) {
    for (int c = 0; c < 3; ++c) masks[c] = little_endian_at(bmp, 54 + 4 * c, 4);
  }
  const auto empty = std::ranges::count(masks, 0U);
  if (empty == 3 && header.bits == 16) return {0x7c00, 0x3e0, 0x1f};
  if (empty == 3) return {0xff0000, 0xff00, 0xff};
  if (empty != 0) throw FormatError("the BMP has bit masks that leave a colour out");
  return masks;
}

void unpack_bmp_colours(ByteSpan row, int pixel_bytes, const std::array<std::uint32_t, 3>& masks,
                        std::uint8_t* to) {
  const std::size_t width = row.size() / pixel_bytes;
  for (int c = 0; c < 3; ++c) {
    const int shift = std::countr_zero(masks[c]);
    const std::int64_t white = masks[c] >> shift;
    if (white == 255 && shift % 8 == 0 && shift / 8 < pixel_bytes) {
      const std::uint8_t* from = row.data() + shift / 8;
      for (std::size_t x = 0; x < width; ++x) to[3 * x + c] = from[x * pixel_bytes];
      continue;
    }
    for (std::size_t x = 0; x < width; ++x) {
      const std::int64_t pixel = little_endian_at(row, x * pixel_bytes, pixel_bytes);
      to[3 * x + c] = (pixel >> shift & white) * 255 / white;
    }
  }
}

void read_bmp_rows(ByteSpan bmp, const BmpHeader& header, const Raster& raster) {
  const std::size_t row_bytes = (header.width * header.bits + 7) / 8;
  const std::size_t stride = (row_bytes + 3) / 4 * 4;
  const std::array<std::uint32_t, 3> masks = bmp_masks(bmp, header);
  for (int stored = 0; stored < raster.height; ++stored) {
    const ByteSpan row = bytes_at(bmp, header.pixels_at + stored * stride, row_bytes);
    std::uint8_t* to = raster.row(header.row_of(stored));
    if (header.bits == 8 || raster.is_bgr) {
      std::ranges::copy(row, to);
    } else if (header.bits > 8) {
      unpack_bmp_colours(row, header.bits / 8, masks, to);
    } else {
      for (int x = 0; x < raster.width; ++x) to[x] = packed_value(row.data(), x, header.bits);
    }
  }
}

// Each pair of bytes is a count and the value to repeat, or a zero and a command. Pixels that are
// skipped have index 0, and those beyond the end of their row are dropped.
void read_bmp_runs(ByteSpan bmp, const BmpHeader& header, Raster& raster) {
  constexpr int kEndOfRow = 0;
  constexpr int kEndOfImage = 1;
  constexpr int kSkip = 2;  // A higher command is a count of values that follow as they are.
  constexpr std::string_view kLongRuns = "BMP runs that pass the end of their row";
  const int bits = header.bits;
  std::fill(raster.samples, raster.row(raster.height), 0);
  std::int64_t x = 0;
  std::int64_t y = 0;
  const auto put = [&](int index) {
    if (x < raster.width) raster.row(header.row_of(y))[x] = index;
    ++x;
  };
  std::size_t at = header.pixels_at;
  const auto take = [&](std::size_t count) {
    at += count;
    return bytes_at(bmp, at - count, count);
  };
  while (y * raster.width + std::min(x, header.width) < header.height * header.width) {
    const ByteSpan pair = take(2);
    if (pair[0] > 0) {
      for (int i = 0; i < pair[0]; ++i) put(packed_value(&pair[1], i % (8 / bits), bits));
    } else if (pair[1] == kEndOfRow) {
      if (x == 0) raster.unsupported_feature = "an empty row of BMP runs";
      x = 0;
      ++y;
    } else if (pair[1] == kEndOfImage) {
      return;
    } else if (pair[1] == kSkip) {
      const ByteSpan distance = take(2);
      x += distance[0];
      y += distance[1];
      if (x >= raster.width) raster.unsupported_feature = kLongRuns;
    } else {
      const ByteSpan values = take((pair[1] * bits + 15) / 16 * 2);
      for (int i = 0; i < pair[1]; ++i) put(packed_value(values.data(), i, bits));
      if (bits == 4 && pair[1] % 2 == 1)
        raster.unsupported_feature = "4-bit BMP runs of odd length";
      if (x > raster.width) raster.unsupported_feature = kLongRuns;
    }
  }
}

}  // namespace

Raster decode_bmp(ByteSpan bmp, RasterMemory& memory) {
  const BmpHeader header = read_bmp_header(bmp);
  Raster raster;
  if (header.bits <= 8) {
    read_bmp_palette(bmp, header, raster);
  } else {
    raster.bands = 3;
    raster.model = ColourModel::kRgb;
    raster.is_bgr = header.bits == 24 && header.compression == BmpCompression::kNone;
  }
  memory.allocate(raster, header.height, header.width);
  const BmpCompression compression = header.compression;
  if ((compression == BmpCompression::kRle8 && header.bits == 8) ||
      (compression == BmpCompression::kRle4 && header.bits == 4)) {
    read_bmp_runs(bmp, header, raster);
  } else if (compression == BmpCompression::kNone ||
             (compression == BmpCompression::kBitMasks && header.bits > 8)) {
    read_bmp_rows(bmp, header, raster);
  } else {
    throw FormatError(fmt::format("the BMP has compression {} at {} bits, which is not supported",
                                  static_cast<std::uint32_t>(compression), header.bits));
  }
  return raster;
}

}  // namespace headrace
