#include "formats/codecs/opencv.h"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <opencv2/core/utils/logger.hpp>
#include <opencv2/imgcodecs.hpp>

#include "formats/codecs/checks.h"
#include "formats/codecs/headers.h"
#include "headrace/error.h"

namespace headrace {
namespace {

// OpenCV's log level belongs to the whole process, so it is off only while we decode.
class SilencedLog {
 public:
  SilencedLog() {
    const std::scoped_lock lock(mutex_);
    if (holders_++ == 0) level_ = setLogLevel(cv::utils::logging::LOG_LEVEL_SILENT);
  }
  SilencedLog(const SilencedLog&) = delete;
  SilencedLog& operator=(const SilencedLog&) = delete;
  ~SilencedLog() {
    const std::scoped_lock lock(mutex_);
    if (--holders_ == 0) setLogLevel(level_);
  }

 private:
  static inline std::mutex mutex_;
  static inline int holders_ = 0;
  static inline cv::utils::logging::LogLevel level_;
};

// Empty if it fails.
cv::Mat decode_unchanged(ByteSpan bytes) {
  const SilencedLog silenced;
  try {
    return cv::imdecode(cv::_InputArray(bytes.data(), static_cast<int>(bytes.size())),
                        cv::IMREAD_UNCHANGED);
  } catch (const cv::Exception&) {
    return {};
  }
}

// From OpenCV's order, blue first, without alpha.
template <typename Value, typename Narrow>
void copy_to_planes(const cv::Mat& image, const MutablePixels& out, const Narrow& narrow) {
  const std::ptrdiff_t step = image.channels();
  for (int y = 0; y < out.height; ++y) {
    for (int c = 0; c < out.channels; ++c) {
      const Value* from = image.ptr<Value>(y) + (out.channels - 1 - c);
      std::uint8_t* to = out.row(c, y);
      for (int x = 0, width = out.width; x < width; ++x) to[x] = narrow(from[x * step]);
    }
  }
}

cv::Mat decode_checked(ByteSpan bytes) {
  const ImageExtent extent = extent_in_header(bytes);
  check_image_size(extent.height, extent.width);
  const auto prepare = extent.format == "PNG"    ? critical_png_chunks
                       : extent.format == "GIF"  ? opaque_gif
                       : extent.format == "TIFF" ? opaque_tiff
                                                 : nullptr;
  cv::Mat image = prepare != nullptr ? decode_unchanged(prepare(bytes)) : decode_unchanged(bytes);
  if (image.empty()) {
    throw FormatError(
        fmt::format("the {} image is damaged, or of a kind that OpenCV {} cannot read",
                    extent.format, CV_VERSION));
  }
  return image;
}

}  // namespace

bool is_png(ByteSpan bytes) { return image_suffix(bytes) == "png"; }

Pixels decode_mask(ByteSpan bytes, Scratch& scratch) {
  cv::Mat image = decode_checked(with_grey_palette(bytes));
  // Grey PNGs of under 8 bits come scaled up.
  const int step =
      is_png(bytes) && bytes[25] == 0 && bytes[24] < 8 ? 255 / ((1 << bytes[24]) - 1) : 1;
  if (image.depth() != CV_8U) {
    if (!cv::checkRange(image, true, nullptr, 0, 256))
      throw FormatError("the mask has values outside 0 to 255; store it as an array");
    image.convertTo(image, CV_8U);
  }
  const MutablePixels out = scratch.pixels(1, image.rows, image.cols);
  const int channels = image.channels();
  for (int y = 0; y < out.height; ++y) {
    const std::uint8_t* from = image.ptr(y);
    std::uint8_t* to = out.row(0, y);
    for (int x = 0; x < out.width; ++x, from += channels) {
      if (channels >= 3 && (from[0] != from[1] || from[0] != from[2]))
        throw FormatError(
            "the mask holds colours and no indices; save it with a palette, or make its type "
            "'image'");
      to[x] = step == 1 ? *from : *from / step;
    }
  }
  return out;
}

Pixels decode_with_opencv(ByteSpan bytes, Scratch& scratch) {
  cv::Mat image = decode_checked(bytes);
  const MutablePixels out = scratch.pixels(image.channels() < 3 ? 1 : 3, image.rows, image.cols);
  // Pillow keeps the high byte of 16-bit colour too, and clips wider types.
  if (image.depth() == CV_16U) {
    copy_to_planes<std::uint16_t>(image, out, [](std::uint16_t value) { return value >> 8; });
  } else if (image.depth() != CV_8U) {
    image.convertTo(image, CV_32F);
    copy_to_planes<float>(image, out, [](float value) {
      return static_cast<std::uint8_t>(value > 0 ? std::min(value, 255.0F) : 0);
    });
  } else if (image.channels() == 3 && image.isContinuous()) {
    MutablePixels reversed = out;
    reversed.data = out.row(2, 0);
    reversed.plane_stride = -out.plane_stride;
    deinterleave(image.data, reversed);
  } else {
    copy_to_planes<std::uint8_t>(image, out, std::identity());
  }
  return out;
}

Bytes encode_png(const Pixels& pixels) {
  if (pixels.channels != 1 && pixels.channels != 3) {
    throw FormatError(fmt::format("a stored PNG holds 1 or 3 channels, not {}", pixels.channels));
  }
  Pixels reversed = pixels;
  reversed.data = pixels.row(pixels.channels - 1, 0);
  reversed.plane_stride = -pixels.plane_stride;
  const cv::Mat image(pixels.height, pixels.width, CV_8UC(pixels.channels));
  interleave(reversed, image.data);
  Bytes png;
  if (!cv::imencode(".png", image, png)) throw FormatError("the image cannot be encoded as PNG");
  return png;
}

}  // namespace headrace
