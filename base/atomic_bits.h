#pragma once

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>

namespace headrace {

// Bits that start as 0, and that any thread may set. Setting one publishes no other memory. A large
// set takes memory only for the pages that are touched, so making one costs the same at any size.
class AtomicBits {
 public:
  explicit AtomicBits(std::uint64_t size = 0)
      : words_(static_cast<Word*>(std::calloc(size / 64 + 1, sizeof(Word)))) {
    if (!words_) throw std::bad_alloc();
  }

  // Both require that `bit` is below the size.
  [[nodiscard]] bool test(std::uint64_t bit) const {
    return (words_[bit / 64].load(std::memory_order_relaxed) & mask_of(bit)) != 0;
  }
  void set(std::uint64_t bit) {
    words_[bit / 64].fetch_or(mask_of(bit), std::memory_order_relaxed);
  }

 private:
  using Word = std::atomic<std::uint64_t>;
  struct Free {
    void operator()(Word* words) const { std::free(words); }
  };

  static std::uint64_t mask_of(std::uint64_t bit) { return std::uint64_t{1} << (bit % 64); }

  std::unique_ptr<Word[], Free> words_;
};

}  // namespace headrace
