#pragma once

#include <cstdint>
#include <memory>

#include "headrace/loader.h"
#include "headrace/random.h"
#include "loader/permutation.h"

namespace headrace {

// A place in the endless order: all that a loader has to remember.
struct Cursor {
  std::int64_t epoch = 0;
  std::int64_t position = 0;

  bool operator==(const Cursor&) const = default;
};

// One epoch's samples and random streams, each a function of the position. Immutable.
class EpochOrder {
 public:
  EpochOrder(std::int64_t samples, const LoaderOptions& options, std::int64_t epoch);

  [[nodiscard]] std::int64_t sample(std::int64_t position) const {
    return shuffle_ ? permutation_[position] : position;
  }
  [[nodiscard]] Random draws(std::int64_t position) const { return draws_.fork(position); }

 private:
  bool shuffle_;
  Permutation permutation_;
  Random draws_;
};

// The positions of one batch.
struct Slice {
  std::shared_ptr<const EpochOrder> order;
  std::int64_t first = 0;
  std::int64_t size = 0;
};

// Cuts the epochs into batches.
class Order {
 public:
  Order(std::int64_t samples, const LoaderOptions& options);

  [[nodiscard]] std::int64_t steps() const {
    return (length_ + options_.batch_size - 1) / options_.batch_size;
  }
  [[nodiscard]] Slice slice(const Cursor& cursor) const;

  // The cursor of the next batch, which may be the next epoch's first.
  [[nodiscard]] Cursor after(const Cursor& cursor) const;

 private:
  std::int64_t samples_;
  LoaderOptions options_;
  std::int64_t length_;
};

}  // namespace headrace
