#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/pixels.h"
#include "formats/file/byte_cursor.h"
#include "headrace/schema.h"

namespace headrace {

// The samples whose encoded images are decoded for their field's mean and deviation: one from each
// of 512 stretches.
[[nodiscard]] std::vector<std::int64_t> samples_for_stats(std::int64_t size);

// Gathers a field's statistics. All sums are integers, so their order cannot change the file.
class StatsAccumulator {
 public:
  void add_shape(const Shape& shape);
  void add_pixels(const Pixels& pixels);
  void add_bytes(std::uint64_t bytes) { stats_.stored_bytes += bytes; }
  void add_encoded_image() { has_encoded_images_ = true; }
  void merge(const StatsAccumulator& other);

  // Whether some images were stored encoded, so that their pixels were not added.
  [[nodiscard]] bool has_encoded_images() const { return has_encoded_images_; }
  void clear_pixels() { channels_.fill({}); }

  [[nodiscard]] FieldStats result() const;

  // For the journal.
  void save(Bytes& to) const;
  void restore(ByteCursor& from);

 private:
  struct Sums {
    __uint128_t count = 0;
    __uint128_t values = 0;
    __uint128_t squares = 0;

    void add(ByteSpan row);
  };

  std::array<Sums, 3> channels_;
  FieldStats stats_;
  bool has_encoded_images_ = false;
};

}  // namespace headrace
