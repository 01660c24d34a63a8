#pragma once

#include <memory>

#include "formats/codecs/image.h"

namespace headrace::jpeg {

// Decodes only the blocks under a region, by way of the seek index, to libjpeg-turbo's pixels.
class IndexedDecoder {
 public:
  IndexedDecoder();
  ~IndexedDecoder();

  // Whether the image has an index that this version and this processor can use.
  static bool covers(const EncodedImage& image);

  // One plane for a grey image, else three. Valid until the next call.
  Pixels decode(const EncodedImage& image, const Rect& region, int shrink);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace headrace::jpeg
