#pragma once

#include <array>
#include <cstdint>

#include "base/pixels.h"
#include "formats/file/byte_cursor.h"
#include "headrace/dataset.h"

namespace headrace {

// Gathers a field's statistics. All sums are integers, so their order cannot change the file.
class Tally {
 public:
  void add_shape(const Shape& shape);
  void add_pixels(const Pixels& pixels);
  void add_bytes(std::uint64_t bytes) { stats_.stored_bytes += bytes; }
  void add_encoded_image() { has_encoded_images_ = true; }
  void merge(const Tally& other);

  // If so, the pixels that were added are not all of the field's.
  [[nodiscard]] bool has_encoded_images() const { return has_encoded_images_; }
  void forget_pixels() { channels_.fill({}); }

  [[nodiscard]] FieldStats result() const;

  void save(Bytes& to) const;
  void restore(ByteCursor& from);

 private:
  struct Sums {
    __uint128_t count = 0;
    __uint128_t values = 0;
    __uint128_t squares = 0;
  };

  std::array<Sums, 3> channels_;
  FieldStats stats_;
  bool has_encoded_images_ = false;
};

}  // namespace headrace
