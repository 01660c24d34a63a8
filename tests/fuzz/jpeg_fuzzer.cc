// Whatever the writer accepts, libjpeg-turbo decodes, and any region has the full decode's pixels.

#include "headrace/error.h"
#include "jpeg_input.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace headrace;
  JpegInput input({data, size});
  if (input.is_too_large() || size < JpegInput::kChoices + 1 || input.jpeg[0] != 0xff) return 0;
  ImageDecoder decoder;  // A new one, since memory left from a larger image would hide overruns.
  try {
    decoder.inspect(input.jpeg, nullptr);
  } catch (const FormatError&) {
    require(!input.is_plainly_sound);
    return 0;
  }
  require(input.decodes);
  const Rect region = input.choose_region();
  for (const ByteSpan index : {ByteSpan(input.index), ByteSpan()}) {
    const Bytes pixels = interleaved(decoder.decode({input.jpeg, index}, region, 3, input.shrink));
    require(input.whole.channels == 4 || pixels == input.whole.crop(region));
  }
  return 0;
}
