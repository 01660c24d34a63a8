// The memory behind Scratch. A large buffer is a mapping of its own. From malloc it would stay in
// the arena of its thread, and a deleted loader would leave hundreds of megabytes resident.

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <new>

#include "base/pixels.h"

namespace headrace {
namespace {

constexpr std::size_t kScratchAlignment = 64;

#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t kMinMappedBytes = SIZE_MAX;  // AddressSanitizer guards only the heap.
#else
constexpr std::size_t kMinMappedBytes = 128 << 10;
#endif

std::uint8_t* allocate_zeros(std::size_t bytes) {
  if (bytes < kMinMappedBytes) {
    void* memory = operator new(bytes, std::align_val_t{kScratchAlignment});
    return static_cast<std::uint8_t*>(std::memset(memory, 0, bytes));
  }
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return static_cast<std::uint8_t*>(memory);
}

}  // namespace

void Scratch::Release::operator()(std::uint8_t* memory) const {
  if (capacity < kMinMappedBytes) {
    operator delete(memory, std::align_val_t{kScratchAlignment});
  } else {
    munmap(memory, capacity);
  }
}

std::uint8_t* Scratch::reserve(std::size_t bytes) {
  const std::size_t needed = ((bytes + kPixelSlack) / kScratchAlignment + 1) * kScratchAlignment;
  const std::size_t capacity = memory_ ? memory_.get_deleter().capacity : 0;
  if (needed > capacity) {
    const std::size_t grown = std::max(needed, capacity + capacity / 2);
    memory_ = {allocate_zeros(grown), Release{grown}};
  }
  return memory_.get();
}

}  // namespace headrace
