#pragma once

#include <cstdint>
#include <memory>

#include "base/pixels.h"

namespace headrace {

// kTorchBicubic is bicubic as PyTorch resizes uint8 tensors, with weights of 16 bits. Its pixels
// differ from Pillow's by up to two levels.
enum class Filter : std::uint8_t { kNearest, kBilinear, kBicubic, kLanczos, kTorchBicubic };

struct Resizing {
  int from_height = 0;
  int from_width = 0;
  int to_height = 0;
  int to_width = 0;
  Filter filter = Filter::kBilinear;
  Rect wanted;  // The part of the result to compute. Not empty.
};

// Pillow's Image.resize, bit for bit. It reuses its memory, so give each thread its own.
class Resizer {
 public:
  Resizer();
  ~Resizer();

  // Computes the weights, and returns the part of the source that `wanted` depends on.
  Rect prepare(const Resizing& resizing);

  // Takes that part of the source, and returns `wanted`, which is valid until the next call.
  // Its rows are padded. If the size stays the same, it is `source` itself.
  Pixels run(const Pixels& source);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace headrace
