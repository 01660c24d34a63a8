#pragma once

// Stored states depend on every draw here, as in sampling.h.

#include <cstdint>
#include <vector>

#include "headrace/random.h"
#include "loader/order/permutation.h"

namespace headrace {

// Sources that share each epoch in fixed proportions. A source is an endless row of passes over its
// members, each shuffled anew, and an epoch takes the next so many of that row. So a large source
// is gone through over several epochs with no sample left out, and a small one repeats evenly.
class Mixture {
 public:
  // Both lists of starts count members, and hold the end. With no blocks, the shuffle is full.
  // Throws ArgumentError if the proportions do not suit the sources.
  Mixture(const std::vector<double>& proportions, std::int64_t length,
          const std::vector<std::int64_t>& source_starts,
          const std::vector<std::int64_t>& block_starts);

  [[nodiscard]] std::uint64_t fingerprint(std::uint64_t seed) const;

  // Immutable.
  class Epoch {
   public:
    // `random` is the epoch's own, and `lasting` is the same for all.
    Epoch(const Mixture& mixture, Random random, Random lasting, std::int64_t epoch);

    // A member. With blocks, neighbouring places lie in one block, and streams are to cut them.
    [[nodiscard]] std::int64_t operator[](std::int64_t place) const;

   private:
    // The next `count` of the endless passes over a source or a block, from `skip` into `pass`.
    struct Run {
      std::int64_t first;
      std::int64_t size;
      Random passes;
      std::uint64_t pass;
      std::int64_t skip;
      std::int64_t count;
    };
    void add_blocks(const std::vector<std::int64_t>& starts, Run whole);

    bool by_blocks_;
    Permutation places_;
    std::vector<Run> runs_;
    std::vector<std::int64_t> ends_;  // With the runs laid end to end.
  };

 private:
  struct Source {
    std::int64_t first = 0;
    std::int64_t size = 0;
    std::int64_t count = 0;  // In an epoch.
    std::vector<std::int64_t> block_starts;
  };

  std::vector<Source> sources_;
  std::int64_t length_;
  bool by_blocks_;
};

}  // namespace headrace
