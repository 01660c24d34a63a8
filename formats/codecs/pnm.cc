// PBM, PGM and PPM. The header is text: "P1" to "P6", the width, the height and, except in a PBM,
// the value of white. The samples follow, as text for P1 to P3 and as bytes for P4 to P6.

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "formats/codecs/byte_fields.h"
#include "formats/codecs/raster_formats.h"
#include "headrace/error.h"

namespace headrace {
namespace {

// Reads the numbers of a PNM's text, which white space and comments separate.
class PnmText {
 public:
  explicit PnmText(ByteSpan text) : rest_(text) {}

  std::int64_t number(int max_digits = 10) {
    skip_space();
    if (std::isdigit(rest_[0]) == 0) throw FormatError("the PNM has text where a number belongs");
    std::int64_t value = 0;
    for (int i = 0; i < max_digits && !rest_.empty() && std::isdigit(rest_[0]) != 0; ++i)
      value = value * 10 + take() - '0';
    return value;
  }

  // What follows the one character of white space that ends the header.
  ByteSpan body() {
    if (take() == '#') skip_comment();
    return rest_;
  }

 private:
  int take() {
    if (rest_.empty()) refuse_cut_image();
    const int byte = rest_[0];
    rest_ = rest_.subspan(1);
    return byte;
  }

  void skip_comment() {
    int byte = take();
    while (byte != '\n' && byte != '\r') byte = take();
  }

  void skip_space() {
    while (rest_.empty() || rest_[0] == '#' || std::isspace(rest_[0]) != 0) {
      if (take() == '#') skip_comment();
    }
  }

  ByteSpan rest_;
};

// Sets each sample to `value_at(its number)`. As in Pillow, nothing is whiter than white.
template <typename ValueAt>
void fill_pnm_samples(const Raster& raster, const ValueAt& value_at) {
  const std::size_t count = static_cast<std::size_t>(raster.height) * raster.width * raster.bands;
  for (std::size_t i = 0; i < count; ++i) {
    const std::int64_t value = std::min<std::int64_t>(value_at(i), raster.white);
    if (raster.dtype == DType::kUInt8) {
      raster.samples[i] = value;
    } else {
      reinterpret_cast<std::uint16_t*>(raster.samples)[i] = value;
    }
  }
}

}  // namespace

Raster decode_pnm(ByteSpan pnm, RasterMemory& memory) {
  const int kind = pnm[1] - '0';
  const bool is_text = kind <= 3;
  const bool is_bitmap = kind == 1 || kind == 4;
  const bool is_colour = kind == 3 || kind == 6;
  PnmText text(pnm.subspan(2));
  const std::int64_t width = text.number();
  const std::int64_t height = text.number();
  const std::int64_t white = is_bitmap ? 1 : text.number();
  if (white < 1 || white > 65535)
    throw FormatError(fmt::format("the PNM's maximum is {}, but must be 1 to 65535", white));

  Raster raster{.bands = is_colour ? 3 : 1,
                .dtype = white > 255 ? DType::kUInt16 : DType::kUInt8,
                .white = static_cast<int>(white),
                .rounds = is_colour || white != 65535};  // 16-bit grey is as in every other format.
  if (is_colour) raster.model = ColourModel::kRgb;
  if (is_bitmap) raster.model = ColourModel::kInvertedGrey;
  memory.allocate(raster, height, width);

  if (is_text) {
    const int max_digits = is_bitmap ? 1 : 10;  // A bitmap's digits need no space between them.
    fill_pnm_samples(raster, [&](std::size_t) { return text.number(max_digits); });
  } else if (is_bitmap) {
    const std::size_t row_bytes = (width + 7) / 8;
    const ByteSpan body = bytes_at(text.body(), 0, height * row_bytes);
    for (int y = 0; y < height; ++y) {
      std::uint8_t* to = raster.row(y);
      for (int x = 0; x < width; ++x) to[x] = packed_value(&body[y * row_bytes], x, 1);
    }
  } else {
    const ByteSpan body = bytes_at(text.body(), 0, height * raster.row_bytes());
    if (raster.dtype == DType::kUInt8) {
      std::ranges::copy(body, raster.samples);
    } else {
      fill_pnm_samples(raster, [&](std::size_t i) { return body[2 * i] << 8 | body[2 * i + 1]; });
    }
  }
  return raster;
}

}  // namespace headrace
