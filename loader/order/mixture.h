#pragma once

// Stored states depend on every draw here, as in sampling.h, which also explains the words.

#include <cstdint>
#include <vector>

#include "headrace/random.h"
#include "loader/order/permutation.h"

namespace headrace {

// Inputs that share each epoch in fixed proportions. Users know an input as a source of a mixture.
//
// An input is an endless row of passes over its members, each shuffled anew, and an epoch takes the
// next so many of that row. So a large input is gone through over several epochs with no sample
// left out, and a small one repeats evenly.
class Mixture {
 public:
  // Both lists of starts count members, and hold the end. With no blocks, the shuffle is full.
  // Throws ArgumentError if the proportions do not suit the inputs.
  Mixture(const std::vector<double>& proportions, std::int64_t length,
          const std::vector<std::int64_t>& input_starts,
          const std::vector<std::int64_t>& block_starts);

  [[nodiscard]] std::uint64_t fingerprint(std::uint64_t seed) const;

  // Immutable.
  class Epoch {
   public:
    // `epoch_random` is the epoch's own stream, and `run_random` is the same for all epochs.
    Epoch(const Mixture& mixture, Random epoch_random, Random run_random, std::int64_t epoch);

    // A member. With blocks, neighbouring places lie in one block, and streams are to cut them.
    [[nodiscard]] std::int64_t operator[](std::int64_t place) const;

   private:
    // A piece of the endless passes over the members of an input or a block.
    struct Segment {
      std::int64_t first_member;
      std::int64_t members;
      Random passes;        // Forked for each pass.
      std::uint64_t pass;   // In which the piece starts.
      std::int64_t offset;  // Into that pass.
      std::int64_t length;
    };
    void add_segment_for_each_block(const std::vector<std::int64_t>& block_starts, Segment rest);

    bool by_blocks_;
    Permutation places_;
    std::vector<Segment> segments_;
    std::vector<std::int64_t> segment_ends_;  // With the segments laid end to end.
  };

 private:
  struct Input {
    std::int64_t first_member = 0;
    std::int64_t members = 0;
    std::int64_t per_epoch = 0;
    std::vector<std::int64_t> block_starts;
  };

  void check_block_count(std::size_t blocks_in_all_inputs) const;

  std::vector<Input> inputs_;
  std::int64_t length_;
  bool by_blocks_;
};

}  // namespace headrace
