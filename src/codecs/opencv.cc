#include "codecs/opencv.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <mutex>
#include <opencv2/core/utils/logger.hpp>
#include <opencv2/imgcodecs.hpp>
#include <string_view>

#include "codecs/checks.h"
#include "headrace/error.h"

namespace headrace {
namespace {

using namespace std::string_view_literals;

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

struct Header {
  std::string_view format;
  std::int64_t width = 0;
  std::int64_t height = 0;
};

Header webp_header(ByteSpan bytes) {
  if (has_text(bytes, 12, "VP8X")) {
    return {"WebP", number_at(bytes, 24, 3) + 1, number_at(bytes, 27, 3) + 1};
  }
  if (has_text(bytes, 12, "VP8L")) {
    const std::int64_t sizes = number_at(bytes, 21, 4);
    return {"WebP", (sizes & 0x3fff) + 1, (sizes >> 14 & 0x3fff) + 1};
  }
  return {"WebP", number_at(bytes, 26, 2) & 0x3fff, number_at(bytes, 28, 2) & 0x3fff};
}

Header tiff_header(ByteSpan bytes) {
  constexpr int kWidthTag = 256, kHeightTag = 257, kShortType = 3;
  const auto number = [&](std::size_t at, int size) {
    return number_at(bytes, at, size, bytes[0] == 'M');
  };
  Header header{"TIFF"};
  const std::int64_t directory = number(4, 4);
  for (std::int64_t i = number(directory, 2) - 1; i >= 0; --i) {
    const std::int64_t entry = directory + 2 + 12 * i;
    const std::int64_t value = number(entry + 8, number(entry + 2, 2) == kShortType ? 2 : 4);
    if (number(entry, 2) == kWidthTag) header.width = value;
    if (number(entry, 2) == kHeightTag) header.height = value;
  }
  return header;
}

Header bmp_header(ByteSpan bytes) {
  if (number_at(bytes, 14, 4) == 12)
    return {"BMP", number_at(bytes, 18, 2), number_at(bytes, 20, 2)};
  const std::int64_t height = static_cast<std::int32_t>(number_at(bytes, 22, 4));
  return {"BMP", number_at(bytes, 18, 4), std::abs(height)};  // Negative means top row first.
}

Header pnm_header(ByteSpan bytes) {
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

// OpenCV cannot tell an image's size without allocating it.
Header read_header(ByteSpan bytes) {
  if (is_png(bytes)) return {"PNG", number_at(bytes, 16, 4, true), number_at(bytes, 20, 4, true)};
  if (has_text(bytes, 0, "RIFF") && has_text(bytes, 8, "WEBP")) return webp_header(bytes);
  if (has_text(bytes, 0, "II*\0"sv) || has_text(bytes, 0, "MM\0*"sv)) return tiff_header(bytes);
  if (has_text(bytes, 0, "GIF8")) return {"GIF", number_at(bytes, 6, 2), number_at(bytes, 8, 2)};
  if (has_text(bytes, 0, "BM")) return bmp_header(bytes);
  if (bytes.size() > 2 && bytes[0] == 'P' && bytes[1] >= '1' && bytes[1] <= '6' &&
      std::isspace(bytes[2])) {
    return pnm_header(bytes);
  }
  throw FormatError(bytes.empty() ? "the image is empty"
                                  : "it is not a JPEG, PNG, WebP, TIFF, BMP, GIF or PNM image");
}

// Pillow's pixels depend on no other chunks, and libpng would print warnings about them.
Bytes critical_png_chunks(ByteSpan png) {
  Bytes kept(png.begin(), png.begin() + 8);
  for (std::size_t at = 8;;) {
    const std::size_t end = at + 12 + number_at(png, at, 4, true);
    if (end > png.size()) throw FormatError("the image is cut short");
    if (std::isupper(png[at + 4])) kept.insert(kept.end(), &png[at], png.data() + end);
    if (has_text(png, at + 4, "IEND")) return kept;
    at = end;
  }
}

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

}  // namespace

bool is_png(ByteSpan bytes) { return has_text(bytes, 0, "\x89PNG\r\n\x1a\n"); }

Pixels decode_with_opencv(ByteSpan bytes, Scratch& scratch) {
  const Header header = read_header(bytes);
  check_image_size(header.height, header.width);
  cv::Mat image = is_png(bytes) ? decode_unchanged(critical_png_chunks(bytes))  //
                                : decode_unchanged(bytes);
  if (image.empty()) {
    throw FormatError(
        fmt::format("the {} image is damaged, or of a kind that OpenCV {} cannot read",
                    header.format, CV_VERSION));
  }
  const MutablePixels out = scratch.pixels(image.channels() < 3 ? 1 : 3, image.rows, image.cols);
  // Pillow keeps the high byte of 16-bit colour, but clips deep grey to 0..255.
  if (image.depth() == CV_16U && image.channels() > 1) {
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
