#include "formats/codecs/raster_formats.h"
#include "headrace/error.h"

#ifdef HEADRACE_HAS_AVIF

#include <avif/avif.h>
#include <fmt/format.h>

#include <memory>
#include <new>

namespace headrace {
namespace {

using AvifDecoder = std::unique_ptr<avifDecoder, decltype(&avifDecoderDestroy)>;

void check_avif(avifResult result) {
  if (result != AVIF_RESULT_OK)
    throw FormatError(fmt::format("the AVIF cannot be decoded ({})", avifResultToString(result)));
}

// A decoder that has read the headers.
AvifDecoder parse_avif(ByteSpan avif) {
  AvifDecoder decoder(avifDecoderCreate(), avifDecoderDestroy);
  if (!decoder) throw std::bad_alloc();
  decoder->maxThreads = 1;
  decoder->ignoreExif = AVIF_TRUE;
  decoder->ignoreXMP = AVIF_TRUE;
  // Common encoders have broken these two rules, and Pillow forgives them.
  decoder->strictFlags &= ~(AVIF_STRICT_CLAP_VALID | AVIF_STRICT_PIXI_REQUIRED);
  check_avif(avifDecoderSetIOMemory(decoder.get(), avif.data(), avif.size()));
  check_avif(avifDecoderParse(decoder.get()));
  return decoder;
}

}  // namespace

Raster decode_avif(ByteSpan avif, RasterMemory& memory) {
  const AvifDecoder decoder = parse_avif(avif);
  Raster raster{.bands = 3, .model = ColourModel::kRgb};
  if (decoder->alphaPresent != AVIF_FALSE) {  // Asking for alpha undoes any premultiplication.
    raster.bands = 4;
    raster.alpha = Alpha::kStraight;
  }
  memory.allocate(raster, decoder->image->height, decoder->image->width);  // Checks the claim.
  check_avif(avifDecoderNextImage(decoder.get()));
  const avifImage* image = decoder->image;
  memory.allocate(raster, image->height, image->width);  // The frame's own size may differ.
  avifRGBImage rgb{};
  avifRGBImageSetDefaults(&rgb, image);
  rgb.depth = 8;
  rgb.format = raster.bands == 4 ? AVIF_RGB_FORMAT_RGBA : AVIF_RGB_FORMAT_RGB;
  rgb.pixels = raster.samples;
  rgb.rowBytes = raster.row_bytes();
  check_avif(avifImageYUVToRGB(image, &rgb));
  return raster;
}

int avif_orientation(ByteSpan avif) {
  // A row for each mirroring, which comes last: none, top with bottom, left with right. A column
  // for each number of quarter turns anticlockwise.
  constexpr int kOrientations[3][4] = {{1, 8, 3, 6}, {4, 5, 2, 7}, {2, 7, 4, 5}};
  const AvifDecoder decoder = parse_avif(avif);
  const avifImage& image = *decoder->image;
  const bool is_turned = (image.transformFlags & AVIF_TRANSFORM_IROT) != 0;
  const bool is_mirrored = (image.transformFlags & AVIF_TRANSFORM_IMIR) != 0;
  const auto [axis] = image.imir;  // The member's name depends on libavif's version.
  return kOrientations[is_mirrored ? 1 + axis % 2 : 0][is_turned ? image.irot.angle % 4 : 0];
}

}  // namespace headrace

#else

namespace headrace {

Raster decode_avif(ByteSpan /*avif*/, RasterMemory& /*memory*/) {
  throw FormatError(
      "the image is an AVIF, and this Headrace was built without libavif. Install libavif-dev "
      "(Debian or Ubuntu) or libavif (conda), and build it again");
}

int avif_orientation(ByteSpan /*avif*/) { return 1; }

}  // namespace headrace

#endif
