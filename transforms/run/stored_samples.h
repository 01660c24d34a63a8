#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/pixels.h"
#include "formats/codecs/image.h"

namespace headrace {

// The executor's input: the stored values of a run of samples, all in memory. `sample` counts from
// the start of the run, and `field` is a place in the schema. A value lasts as long as the run and
// the scratch memory. Errors name neither file nor sample; the caller adds both.
class StoredSamples {
 public:
  virtual ~StoredSamples() = default;

  // A dense field's values have one size and need no decoding. Returns that size in bytes, and
  // writes each sample's address to `addresses`. Returns 0 if the field is not dense.
  virtual std::size_t dense_values(std::size_t field,
                                   std::span<const std::uint8_t*> addresses) const = 0;

  [[nodiscard]] virtual StoredImage image(std::size_t sample, std::size_t field,
                                          Scratch& scratch) const = 0;

  // For any field that is not an image.
  [[nodiscard]] virtual StoredArray array(std::size_t sample, std::size_t field,
                                          Scratch& scratch) const = 0;
};

}  // namespace headrace
