#include "formats/codecs/jpeg/syntax.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <string_view>

namespace headrace::jpeg {
namespace {

enum Marker : std::uint8_t {
  kBaselineFrame = 0xc0,
  kExtendedFrame = 0xc1,
  kHuffmanTables = 0xc4,
  kFirstRestart = 0xd0,
  kLastRestart = 0xd7,
  kStartOfImage = 0xd8,
  kStartOfScan = 0xda,
  kQuantizers = 0xdb,
  kRestartInterval = 0xdd,
  kJfif = 0xe0,
  kAdobe = 0xee,
  kLastApplication = 0xef,
  kComment = 0xfe,
};

constexpr int kMaxSide = 65500;  // libjpeg-turbo's limit.

int two_bytes(ByteSpan bytes, std::size_t at) { return bytes[at] << 8 | bytes[at + 1]; }

bool starts_with(ByteSpan bytes, std::string_view text) {
  return bytes.size() >= text.size() && std::memcmp(bytes.data(), text.data(), text.size()) == 0;
}

// Each function takes the body of a segment, and returns whether we can decode such an image.
class Parser {
 public:
  bool segment(int marker, ByteSpan body) {
    switch (marker) {
      case kBaselineFrame:
      case kExtendedFrame:
        return frame(body);
      case kHuffmanTables:
        return huffman_tables(body);
      case kQuantizers:
        return quantizers(body);
      case kRestartInterval:
        if (body.size() == 2) header.restart_interval = two_bytes(body, 0);
        return body.size() == 2;
      case kStartOfScan:
        return scan(body);
      case kJfif:
        jfif_ = jfif_ || (body.size() >= 14 && starts_with(body, {"JFIF\0", 5}));
        return true;
      case kAdobe:
        if (body.size() >= 12 && starts_with(body, "Adobe")) adobe_transform_ = body[11];
        return true;
      default:
        return (marker > kJfif && marker <= kLastApplication) || marker == kComment;
    }
  }

  Header header;

 private:
  bool frame(ByteSpan body) {
    if (header.channels != 0 || (body.size() != 9 && body.size() != 15)) return false;
    header.height = two_bytes(body, 1);
    header.width = two_bytes(body, 3);
    header.channels = body[5];
    components_ = body.subspan(6);
    if (body[0] != 8 || std::ssize(components_) != std::ptrdiff_t{3} * header.channels)
      return false;
    const int columns = components_[1] >> 4, rows = components_[1] & 15;
    if (columns < 1 || columns > 2 || rows < 1 || rows > 2) return false;
    if (header.channels == 3) {  // The MCU of a lone component is always one block.
      if (components_[4] != 0x11 || components_[7] != 0x11) return false;
      header.luma_columns = columns;
      header.luma_rows = rows;
    }
    return std::min(header.height, header.width) > 0 &&
           std::max(header.height, header.width) <= kMaxSide &&
           std::int64_t{header.height} * header.width <= kMaxPixels;
  }

  bool huffman_tables(ByteSpan body) {
    while (body.size() > 16) {
      const std::size_t symbols = std::accumulate(&body[1], &body[16] + 1, 0U);
      if ((body[0] & ~0x13) != 0 || symbols > 256 || body.size() < 17 + symbols) return false;
      (body[0] < 16 ? dc_codes_ : ac_codes_)[body[0] & 3] = body.subspan(1, 16 + symbols);
      body = body.subspan(17 + symbols);
    }
    return body.empty();
  }

  bool quantizers(ByteSpan body) {
    while (!body.empty()) {
      const std::size_t size = body[0] < 16 ? 64 : 128;
      if ((body[0] & ~0x13) != 0 || body.size() <= size) return false;
      quantizers_[body[0] & 3] = body.subspan(1, size);
      body = body.subspan(1 + size);
    }
    return true;
  }

  bool scan(ByteSpan body) {
    const std::size_t channels = header.channels;
    if (channels == 0 || body.size() != 4 + 2 * channels || body[0] != channels) return false;
    for (std::size_t c = 0; c < channels; ++c) {
      const int tables = body[2 + 2 * c], quantizers = components_[3 * c + 2];
      if (body[1 + 2 * c] != components_[3 * c] || (tables & ~0x33) != 0 || quantizers > 3) {
        return false;
      }
      const Component component{quantizers_[quantizers], dc_codes_[tables >> 4],
                                ac_codes_[tables & 3]};
      if (component.quantizers.empty() || component.dc_codes.empty() ||
          component.ac_codes.empty()) {
        return false;
      }
      header.components[c] = component;
    }
    return starts_with(body.last(3), {"\0\x3f\0", 3}) && (channels == 1 || is_ycbcr());
  }

  // By libjpeg-turbo's rules, since the format does not say.
  [[nodiscard]] bool is_ycbcr() const {
    const int first = components_[0], second = components_[3], third = components_[6];
    if (first == second || second == third || first == third) return false;
    if (jfif_) return true;
    if (adobe_transform_) return adobe_transform_ != 0;
    return first != 'R' || second != 'G' || third != 'B';
  }

  ByteSpan components_;  // Three bytes each: name, sampling, quantizers.
  std::array<ByteSpan, 4> quantizers_, dc_codes_, ac_codes_;
  bool jfif_ = false;
  std::optional<int> adobe_transform_;
};

}  // namespace

std::optional<Header> parse_header(ByteSpan jpeg) {
  if (jpeg.size() < 2 || jpeg[0] != 0xff || jpeg[1] != kStartOfImage) return std::nullopt;
  Parser parser;
  for (ByteSpan rest = jpeg.subspan(2); rest.size() >= 4 && rest[0] == 0xff;) {
    const int marker = rest[1];
    if (marker == 0xff) {  // Padding.
      rest = rest.subspan(1);
      continue;
    }
    const std::size_t end = 2 + two_bytes(rest, 2);
    if (end < 4 || end > rest.size() || !parser.segment(marker, rest.subspan(4, end - 4))) break;
    rest = rest.subspan(end);
    if (marker == kStartOfScan) {
      parser.header.scan = rest;
      return parser.header;
    }
  }
  return std::nullopt;
}

void Unstuffed::reset(Scratch& memory, std::size_t bytes) {
  data = memory.reserve(bytes);
  size = 0;
  zeros.clear();
  restarts.clear();
}

bool Unstuffed::append(ByteSpan stuffed) {
  while (!stuffed.empty()) {
    const auto* escape =
        static_cast<const std::uint8_t*>(std::memchr(stuffed.data(), 0xff, stuffed.size() - 1));
    const std::size_t run = escape == nullptr ? stuffed.size() : escape + 1 - stuffed.data();
    std::memcpy(data + size, stuffed.data(), run);
    size += run;
    if (escape == nullptr) break;
    if (escape[1] == 0) {
      zeros.push_back(size);
    } else {
      --size;
      if (escape[1] < kFirstRestart || escape[1] > kLastRestart) return true;
      restarts.push_back(size);
    }
    stuffed = stuffed.subspan(run + 1);
  }
  return false;
}

}  // namespace headrace::jpeg
