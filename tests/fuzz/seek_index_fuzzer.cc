// Damage to a JPEG or its index, even under a valid checksum, gives pixels or a FormatError, and
// leaves the decoder fit for the next image.

#include "formats/codecs/jpeg/indexed_decoder.h"
#include "headrace/error.h"
#include "jpeg_input.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace headrace;
  JpegInput input({data, size});
  if (input.index.empty()) return 0;
  const Rect region = input.choose_region();

  Bytes jpeg = input.jpeg, index = input.index;
  for (int edits = input.choose(6); edits >= 0; --edits) {
    const int kind = input.choose(8);
    Bytes& victim = kind < 4 ? jpeg : index;
    const int at = 1 + input.choose(static_cast<int>(victim.size()) - 1);
    if (kind % 4 == 0) {
      victim = Bytes(victim.begin(), victim.begin() + at + 1);
    } else {
      victim[at] ^= input.choose(256);
    }
  }
  const auto header = jpeg::parse_header(jpeg);
  if (header && std::int64_t{header->height} * header->width > JpegInput::kMostPixels) return 0;
  if (header && index.size() >= 8) jpeg::SeekIndex::seal(index, header->scan);

  ImageDecoder decoder;  // A new one, since memory left from a larger image would hide overruns.
  try {
    // libjpeg-turbo, which a later version falls back on, is the other fuzzer's.
    if (jpeg::IndexedDecoder::covers({jpeg, index})) {
      decoder.decode({jpeg, index}, region, 3, input.shrink);
    }
  } catch (const FormatError&) {  // NOLINT(bugprone-empty-catch)
  }
  require(interleaved(decoder.decode({input.jpeg, input.index}, region, 3, input.shrink)) ==
          input.whole.crop(region));
  return 0;
}
