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

  const std::optional<JpegInput::Damaged> damaged = input.choose_damage();
  if (!damaged) return 0;
  const auto& [jpeg, index] = *damaged;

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
