#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "base/threads.h"

namespace headrace {

// Uninitialized, aligned memory, on huge pages where it is large. Free it with std::free.
void* allocate_buffer(std::size_t bytes);

// Buffers that come back when their last holder lets go, on any thread and even after the pool's
// owner has gone. If all are held it makes another, so it never overwrites and never blocks.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  // It frees what comes back beyond `keep` idle buffers.
  explicit BufferPool(std::size_t keep) : keep_(keep) { idle_.reserve(std::min(keep, kReserved)); }
  ~BufferPool();

  std::shared_ptr<void> take(std::size_t bytes);

  // At most an eighth more than `bytes`. Where sizes vary, buffers come in these few sizes, so that
  // they can be used again.
  [[nodiscard]] static std::size_t rounded_size(std::size_t bytes);

 private:
  static constexpr std::size_t kReserved = 256;  // Up to here, put_back() allocates nothing.

  struct Buffer {
    void* memory = nullptr;
    std::size_t bytes = 0;
  };
  bool put_back(Buffer buffer);

  HomeProcess home_;
  std::size_t keep_;
  std::mutex mutex_;
  std::vector<Buffer> idle_;  // The last is the warmest.
};

}  // namespace headrace
