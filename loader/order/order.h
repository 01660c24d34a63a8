#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/interrupt.h"
#include "headrace/loader.h"
#include "loader/order/sampling.h"

namespace headrace {

// A place in the endless order of all ranks: all that a loader has to remember.
struct Cursor {
  std::int64_t epoch = 0;
  std::int64_t position = 0;

  bool operator==(const Cursor&) const = default;
};

class Order;

// A stretch of an epoch: all of it, or under bucketing as much as is sorted together.
struct Stretch {
  const Order& order;
  Cursor start;
  Random random;
  EpochSamples samples;
  InterruptibleMutex sorting;
  std::atomic<bool> is_sorted = false;
  std::vector<std::int64_t> sorted;
  std::exception_ptr failure;  // So that each worker does not wait out a dead server anew.
};

// One rank's batch. Threads may share one; its Order must outlive it.
struct Slice {
  std::shared_ptr<Stretch> stretch;
  std::int64_t first = 0;
  std::int64_t stride = 1;
  std::int64_t size = 0;
  std::int64_t padding = 0;

  [[nodiscard]] std::int64_t sample(std::int64_t slot) const;
  void samples(std::int64_t first_slot, std::span<std::int64_t> out) const;
  [[nodiscard]] std::int64_t replacement(std::int64_t slot, int attempt) const;
  [[nodiscard]] Random draws(std::int64_t slot) const {
    return stretch->random.fork(first + slot * stride);
  }
};

// Cuts the epochs into global batches, and deals each out to the ranks. Threads may share one.
class Order {
 public:
  // Takes the indices and weights out of `options`.
  Order(Dataset dataset, LoaderOptions& options);

  [[nodiscard]] std::int64_t steps() const {
    return (sampling_.length() + (drop_last_ ? 0 : global_batch_ - 1)) / global_batch_;
  }
  [[nodiscard]] std::int64_t longest_batch() const { return batch_at(0); }
  [[nodiscard]] Slice slice(const Cursor& cursor) const;

  // `cursor`, or the next epoch's start if no batch is left there.
  [[nodiscard]] Cursor settled(const Cursor& cursor) const;
  [[nodiscard]] Cursor after(const Cursor& cursor) const {
    return settled({cursor.epoch, cursor.position + global_batch_});
  }

  [[nodiscard]] std::uint64_t fingerprint() const;

  // How many groups of the file this rank reads through at a time, or 0 if it needs only
  // scattered samples of each.
  [[nodiscard]] int open_groups() const;

  // How many groups this rank needs at a time, if only for a few samples of each. 0 if it may
  // need any group at any time.
  [[nodiscard]] int groups_in_use() const {
    return sampling_.sweeps() / (owns_streams() ? world_size_ : 1);
  }

  // Whether no other rank needs them meanwhile.
  [[nodiscard]] bool owns_streams() const {
    return keeps_streams_ && sampling_.sweeps() % world_size_ == 0;
  }

  // Lets the next slice() work out again what has failed.
  void forget() const;

 private:
  friend Slice;

  [[nodiscard]] std::int64_t batch_at(std::int64_t position) const;
  [[nodiscard]] std::vector<std::int64_t> sort_by_length(const Stretch& stretch) const;

  Dataset dataset_;
  Sampling sampling_;
  std::uint64_t seed_;
  int rank_;
  int world_size_;
  std::int64_t global_batch_;
  bool drop_last_;
  bool keeps_streams_;
  bool shuffles_buckets_;
  std::optional<std::size_t> bucket_column_;

  // The workers and the read-ahead may be in different ones.
  mutable std::mutex mutex_;
  mutable std::array<std::shared_ptr<Stretch>, 3> recent_;
};

}  // namespace headrace
