#pragma once

#include <optional>

#include "base/pixels.h"
#include "formats/codecs/image.h"
#include "formats/codecs/resize.h"
#include "formats/file/reshaping.h"
#include "formats/file/stats_accumulator.h"
#include "headrace/schema.h"
#include "headrace/writer.h"

namespace headrace {

// What the fields of one sample share while it is encoded.
struct SampleGeometry {
  std::optional<Reshaping> reshaping;  // Of its first image. Masks, boxes and keypoints follow it.
  int oriented_images = 0;             // Those that have an EXIF orientation other than upright.
  int narrowed_images = 0;             // Deep ones that became 8-bit grey or RGB.
};

// Throws ArgumentError unless a value of this shape suits the field.
void check_value_shape(const Field& field, const Shape& shape);

// Turns an image's file or pixels into the bytes that a dataset stores. It keeps its decoder and
// memory from image to image, so give each thread its own.
class ImageEncoder {
 public:
  struct Job {
    const Field& field;
    const ImageStorage& storage;
    SampleGeometry& geometry;
    StatsAccumulator& stats;
  };

  [[nodiscard]] Bytes encode_file(const Job& job, ByteSpan file);
  [[nodiscard]] Bytes encode_array(const Job& job, const Array& array);

  // The file's own values, for an array field of [bands, height, width] or a mask of two axes.
  [[nodiscard]] Array decode_for_array(const Field& field, ByteSpan file);

 private:
  [[nodiscard]] Bytes encode_pixels(const Job& job, Pixels pixels, const Reshaping& reshaping,
                                    ImageEncoding encoding);
  [[nodiscard]] Pixels planes_of(const Array& array, int channels);
  [[nodiscard]] Pixels turn_and_shrink(const Pixels& pixels, const Reshaping& reshaping);

  ImageDecoder decoder_;
  Resizer resizer_;
  Scratch planes_;
  Scratch turned_;
};

}  // namespace headrace
