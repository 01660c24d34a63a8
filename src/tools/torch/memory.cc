#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "tools/torch/commands.h"

namespace headrace {

// By default glibc returns each large block to the system, so a training step spends most of its
// time on page faults for activations of the very sizes that the last step freed.
void reuse_memory() {
#ifdef __GLIBC__
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);

  // Grow the heap once, to mark it for huge pages. It takes no memory until it is used.
  const std::size_t page = sysconf(_SC_PAGESIZE);
  const std::size_t size = std::min<std::size_t>(sysconf(_SC_PHYS_PAGES) / 2 * page, 16UL << 30);
  if (void* heap = nullptr; posix_memalign(&heap, page, size) == 0) {
    madvise(heap, size, MADV_HUGEPAGE);
    std::free(heap);
  }
#endif
}

}  // namespace headrace
