#include "formats/codecs/image.h"

#include <fmt/format.h>

#include "formats/codecs/checks.h"
#include "formats/codecs/jpeg/indexed_decoder.h"
#include "formats/codecs/jpeg/seek_index.h"
#include "formats/codecs/libjpeg.h"
#include "formats/codecs/opencv.h"
#include "headrace/error.h"

namespace headrace {
namespace {

bool is_jpeg(ByteSpan bytes) { return bytes.size() >= 2 && bytes[0] == 0xff && bytes[1] == 0xd8; }

// Pillow's rounding of the ITU-R 601 weights.
Pixels to_grey(const Pixels& rgb, Scratch& scratch) {
  const MutablePixels grey = scratch.pixels(1, rgb.height, rgb.width);
  for (int y = 0; y < rgb.height; ++y) {
    const std::uint8_t *red = rgb.row(0, y), *green = rgb.row(1, y), *blue = rgb.row(2, y);
    std::uint8_t* out = grey.row(0, y);
    for (int x = 0, width = rgb.width; x < width; ++x) {
      out[x] = (red[x] * 19595 + green[x] * 38470 + blue[x] * 7471 + 0x8000) >> 16;
    }
  }
  return grey;
}

}  // namespace

void check_image_size(std::int64_t height, std::int64_t width) {
  if (height < 1 || width < 1 || height > kMaxPixels / width) {
    throw FormatError(fmt::format("the image claims {}x{} pixels, but must have 1 to {} in all",
                                  width, height, kMaxPixels));
  }
}

void check_region(const Rect& region, int height, int width) {
  if (region.top < 0 || region.left < 0 || region.height < 1 || region.width < 1 ||
      region.height > height - region.top || region.width > width - region.left) {
    throw FormatError(fmt::format("the image has {}x{} pixels, so it lacks the {}x{} at ({}, {})",
                                  width, height, region.width, region.height, region.left,
                                  region.top));
  }
}

class ImageDecoder::Impl {
 public:
  ImageInfo inspect(ByteSpan bytes, Bytes* seek_index) {
    if (seek_index != nullptr) seek_index->clear();
    if (const auto header = jpeg::parse_header(bytes)) {
      // Indexing is also the quickest proof that the image decodes.
      if (!builder_) builder_ = std::make_unique<jpeg::SeekIndexBuilder>();
      const int spacing = jpeg::affordable_spacing(*header, bytes.size());
      Bytes index = builder_->build(*header, spacing == 0 ? header->mcu_columns() : spacing);
      if (!index.empty()) {
        if (seek_index != nullptr && spacing != 0) *seek_index = std::move(index);
        return {ImageFormat::kJpeg, header->height, header->width};
      }
    }
    if (is_jpeg(bytes)) return libjpeg_.verify(bytes);
    const Pixels pixels = decode_with_opencv(bytes, whole_);
    return {is_png(bytes) ? ImageFormat::kPng : ImageFormat::kOther, pixels.height, pixels.width};
  }

  Pixels decode(const EncodedImage& image, const Rect& region, int channels, int shrink) {
    Pixels pixels = decode_as_stored(image, region, shrink);
    if (pixels.channels > channels) return to_grey(pixels, grey_);
    if (pixels.channels < channels) pixels.plane_stride = 0;
    pixels.channels = channels;
    return pixels;
  }

 private:
  Pixels decode_as_stored(const EncodedImage& image, const Rect& region, int shrink) {
    if (jpeg::IndexedDecoder::covers(image)) {
      if (!indexed_) indexed_.emplace();
      return indexed_->decode(image, region, shrink);
    }
    if (is_jpeg(image.bytes)) return libjpeg_.decode(image.bytes, region, shrink);
    if (shrink != 1) throw FormatError("the image is listed as a JPEG, but is none");
    const Pixels pixels = (image.is_mask ? decode_mask : decode_with_opencv)(image.bytes, whole_);
    check_region(region, pixels.height, pixels.width);
    return pixels.crop(region);
  }

  // The tables of these two are large, so they are made when first needed.
  std::unique_ptr<jpeg::SeekIndexBuilder> builder_;
  std::optional<jpeg::IndexedDecoder> indexed_;
  LibjpegDecoder libjpeg_;
  Scratch whole_;
  Scratch grey_;
};

ImageDecoder::ImageDecoder() : impl_(std::make_unique<Impl>()) {}
ImageDecoder::~ImageDecoder() = default;

ImageInfo ImageDecoder::inspect(ByteSpan bytes, Bytes* seek_index) {
  return impl_->inspect(bytes, seek_index);
}

Pixels ImageDecoder::decode(const EncodedImage& image, const Rect& region, int channels,
                            int shrink) {
  return impl_->decode(image, region, channels, shrink);
}

}  // namespace headrace
