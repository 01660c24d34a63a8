#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <vector>

#include "loader/schedule/pending_batch.h"

namespace headrace {

// Deals out each of a phase's items once, in runs, without a lock.
//
// The items are cut into parts, and a worker starts on the same part of every batch: writing where
// another core wrote last can halve the speed. Then it helps with the other parts, in shorter runs,
// so that all workers end together.
class RunDealer {
 public:
  RunDealer(std::int64_t items, int workers)
      : items_(items), parts_(std::clamp<std::int64_t>(workers, 1, items)) {
    const std::int64_t count = std::ssize(parts_);
    for (std::int64_t i = 0; i < count; ++i) {
      parts_[i].next = items * i / count;
      parts_[i].end = items * (i + 1) / count;
    }
  }

  [[nodiscard]] std::int64_t items() const { return items_; }

  // True from the first time that deal() has found nothing.
  [[nodiscard]] bool is_exhausted() const { return exhausted_.load(std::memory_order_relaxed); }

  // At most `max_length` items. The run is empty if none are left.
  Run deal(std::size_t own_part, std::int64_t max_length) {
    for (std::size_t i = 0; i < parts_.size() && !is_exhausted(); ++i) {
      Part& part = parts_[(own_part + i) % parts_.size()];
      if (part.next.load(std::memory_order_relaxed) >= part.end) continue;
      const std::int64_t length = i == 0 ? max_length : (max_length + 3) / 4;
      const std::int64_t first = part.next.fetch_add(length, std::memory_order_relaxed);
      if (first < part.end) return {first, std::min(length, part.end - first)};
    }
    exhausted_.store(true, std::memory_order_relaxed);
    return {};
  }

 private:
  struct alignas(64) Part {
    std::atomic<std::int64_t> next = 0;
    std::int64_t end = 0;
  };

  std::int64_t items_;
  std::vector<Part> parts_;
  std::atomic<bool> exhausted_ = false;
};

}  // namespace headrace
