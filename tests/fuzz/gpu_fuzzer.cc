// The GPU's kernels, on the stand-in driver. A sound JPEG gives libjpeg-turbo's pixels. With damage
// to it or its index, even under a valid checksum, the host refuses it, or the kernels report it,
// or the pixels are those of the CPU's decoder. No access may leave its own part of the memory.

#include <optional>

#include "cuda_stand_in/test_gpu.h"
#include "formats/codecs/jpeg/indexed_decoder.h"
#include "headrace/error.h"
#include "jpeg_input.h"

namespace headrace::gpu {
namespace {

// Nothing if the image is found to be damaged. The region is resized as a whole.
std::optional<Bytes> make_on_gpu(const EncodedImage& image, const Rect& region, int shrink,
                                 const Resizing& resizing) {
  static TestGpu gpu;
  BatchWork work;
  work.start(1, {});
  SampleWork& sample = work.sample(0);
  const Rect& wanted = resizing.wanted;
  try {
    const Image source = sample.decode(image, region, 3, shrink).crop(source_of(resizing));
    sample.write(sample.resize(source, resizing), {{wanted.height}, {wanted.width}}, nullptr,
                 {.channels_last = true}, {}, {});
  } catch (const FormatError&) {
    return std::nullopt;
  }
  TestGpu::Result result = gpu.run(work, std::size_t{3} * wanted.height * wanted.width);
  if (!result.damaged.empty()) return std::nullopt;
  return std::move(result.output);
}

Bytes make_on_cpu(const EncodedImage& image, const Rect& region, int shrink,
                  const Resizing& resizing) {
  ImageDecoder decoder;
  Resizer resizer;
  const Rect source = resizer.prepare(resizing);
  return interleaved(resizer.run(decoder.decode(image, region, 3, shrink).crop(source)));
}

void fuzz(JpegInput& input) {
  const Rect region = input.choose_region();
  const int height = region.height;
  const int width = region.width;
  TestGpu::set_order(input.choose(4));
  const Resizing unchanged{height, width, height, width, Filter::kNearest, {0, 0, height, width}};
  require(make_on_gpu({input.jpeg, input.index}, region, input.shrink, unchanged) ==
          input.whole.crop(region));

  Resizing resizing = unchanged;
  if (input.choose(2) == 1) {
    resizing.to_height = 1 + input.choose(64);
    resizing.to_width = 1 + input.choose(64);
    resizing.filter = static_cast<Filter>(input.choose(3));
    resizing.wanted = {0, 0, resizing.to_height, resizing.to_width};
  }
  const std::optional<JpegInput::Damaged> damaged = input.choose_damage();
  if (!damaged) return;
  const EncodedImage image{damaged->jpeg, damaged->index};
  if (!can_decode(image)) return;
  const std::optional<Bytes> pixels = make_on_gpu(image, region, input.shrink, resizing);
  if (pixels && jpeg::IndexedDecoder::covers(image)) {
    require(*pixels == make_on_cpu(image, region, input.shrink, resizing));
  }
}

}  // namespace
}  // namespace headrace::gpu

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  headrace::JpegInput input({data, size});
  if (!input.index.empty() && input.decodes) headrace::gpu::fuzz(input);
  return 0;
}
