#include "formats/codecs/image.h"

#include <string_view>

#include "reference_jpeg.h"
#include "support/support.h"

// tests/python/test_photographs.py compares many more kinds of image with Pillow itself.

namespace headrace {
namespace {

using namespace std::string_view_literals;

Bytes bytes_of(std::string_view text) { return {text.begin(), text.end()}; }

Pixels gradient(Scratch& scratch, int channels) {
  const MutablePixels pixels = scratch.pixels(channels, 21, 70);
  for (int c = 0; c < channels; ++c) {
    for (int y = 0; y < 21; ++y) {
      for (int x = 0; x < 70; ++x) pixels.row(c, y)[x] = 50 * c + x + 3 * y;
    }
  }
  return pixels;
}

TEST(Image, APngKeepsEveryPixel) {
  ImageDecoder decoder;
  Scratch scratch;
  for (const int channels : {1, 3}) {
    const Pixels pixels = gradient(scratch, channels);
    const Bytes png = encode_png(pixels);
    const ImageInfo info = decoder.inspect(png, nullptr);
    EXPECT_EQ(info.format, ImageFormat::kPng);
    EXPECT_EQ(std::pair(info.height, info.width), std::pair(21, 70));
    const Rect region{2, 5, 11, 60};
    EXPECT_EQ(interleaved(decoder.decode({png}, region, channels)),
              interleaved(pixels.crop(region)));
  }
}

TEST(Image, AJpegKeepsThePictureAndFollowsItsQuality) {
  Scratch scratch;
  const Pixels pixels = gradient(scratch, 3);
  ReferenceImage decoded;
  ASSERT_TRUE(reference_decode(encode_jpeg(pixels, 95), 1, decoded));
  const Bytes original = interleaved(pixels);
  for (std::size_t i = 0; i < original.size(); ++i) ASSERT_NEAR(decoded.pixels[i], original[i], 3);
  EXPECT_LT(encode_jpeg(pixels, 30).size(), encode_jpeg(pixels, 95).size());
}

TEST(Image, ChannelsConvertAsInPillow) {
  ImageDecoder decoder;
  const Bytes colour = bytes_of("P6 3 1 255\n\xff\0\0\0\xff\0\x0a\x14\xc8"sv);
  EXPECT_EQ(interleaved(decoder.decode({colour}, {0, 0, 1, 3}, 1)), (Bytes{76, 150, 38}));
  const Bytes grey = bytes_of("P5\n# 99999 99999\n2 1 255\n\x07\x09");
  EXPECT_EQ(decoder.inspect(grey, nullptr).format, ImageFormat::kOther);
  EXPECT_EQ(interleaved(decoder.decode({grey}, {0, 0, 1, 2}, 3)), (Bytes{7, 7, 7, 9, 9, 9}));
}

TEST(Image, AForgedSizeIsRefusedInEveryFormat) {
  ImageDecoder decoder;
  for (const std::string_view header : {
           "\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR\0\0\x75\x30\0\0\x75\x30"sv,
           "GIF89a\x30\x75\x30\x75"sv,
           "BM\0\0\0\0\0\0\0\0\0\0\0\0\x28\0\0\0\x30\x75\0\0\xd0\x8a\xff\xff"sv,
           "RIFF\0\0\0\0WEBPVP8X\0\0\0\0\0\0\0\0\x2f\x75\0\x2f\x75\0"sv,
           "MM\0*\0\0\0\x08\0\x04\1\0\0\3\0\0\0\1\x75\x30\0\0\1\1\0\4\0\0\0\1\0\0\x75\x30"
           "\1\x11\0\4\0\0\0\1\0\0\0\1\1\x17\0\4\0\0\0\1\0\0\0\1\0\0\0\0"sv,
           "P6 30000 30000 255\n"sv,
       }) {
    EXPECT_THAT([&] { decoder.inspect(bytes_of(header), nullptr); },
                fails_with<FormatError>("claims 30000x30000"));
  }
}

TEST(Image, WhatIsNoImageOrOnlyPartOfOneIsAQuietError) {
  ImageDecoder decoder;
  Scratch scratch;
  const auto inspecting = [&](const Bytes& bytes) {
    return [&decoder, bytes] { decoder.inspect(bytes, nullptr); };
  };
  testing::internal::CaptureStderr();
  EXPECT_THAT(inspecting({}), fails_with<FormatError>("empty"));
  EXPECT_THAT(inspecting(bytes_of("<html>")), fails_with<FormatError>("not a JPEG, PNG"));
  const Bytes png = encode_png(gradient(scratch, 3));
  for (auto end = png.begin() + 8; end < png.end() - 12; ++end) {
    EXPECT_THAT(inspecting({png.begin(), end}), fails_with<FormatError>("cut short"));
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

}  // namespace
}  // namespace headrace
