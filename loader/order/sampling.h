#pragma once

// Which sample stands at each position of an epoch. Stored states depend on every draw here: a
// change needs a new state version that keeps the old order for old states.
//
// The samples that take part are the *members*: those of `indices`, or else all. A *block* is the
// members of one of the source's groups.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "formats/source/source.h"
#include "headrace/loader.h"
#include "headrace/random.h"
#include "loader/order/mixture.h"
#include "loader/order/permutation.h"

namespace headrace {

// What all epochs share. Immutable.
class Sampling {
 public:
  // Takes the indices and weights out of `options`. Throws ArgumentError if they make no sense.
  Sampling(const Source& source, LoaderOptions& options);

  // The positions in an epoch.
  [[nodiscard]] std::int64_t length() const { return length_; }

  // Whether any kind of shuffle was asked for.
  [[nodiscard]] bool shuffles() const { return shuffles_; }

  // Differs between any two that give different orders from one seed.
  [[nodiscard]] std::uint64_t fingerprint() const { return fingerprint_; }

  // How many stretches of the source are gone through side by side, or 0 if reads are scattered.
  [[nodiscard]] int sequential_streams() const { return sequential_streams_; }

  [[nodiscard]] bool takes_much_of_each_group() const { return takes_much_of_each_group_; }

  // The number of members, and the sample that each of them is.
  [[nodiscard]] std::int64_t members() const { return members_; }
  [[nodiscard]] std::int64_t member(std::int64_t i) const { return indices_ ? (*indices_)[i] : i; }

  [[nodiscard]] int repeats() const { return repeats_; }
  [[nodiscard]] bool draws_by_weight() const { return !cumulative_weights_.empty(); }
  [[nodiscard]] bool has_each_member_once() const {
    return !draws_by_weight() && !mixture_ && repeats_ == 1 && length_ == members_;
  }

  // Requires draws_by_weight().
  [[nodiscard]] double weight(std::int64_t member) const {
    return cumulative_weights_[member] - (member == 0 ? 0 : cumulative_weights_[member - 1]);
  }

 private:
  friend class EpochSamples;

  [[nodiscard]] std::int64_t block_count() const;
  [[nodiscard]] std::int64_t block_size(std::int64_t block) const {
    return block_starts_[block + 1] - block_starts_[block];
  }

  void check_indices(const Source& source) const;
  [[nodiscard]] std::vector<double> class_weights(const Source& source) const;
  void set_weights(std::vector<double> weights);
  [[nodiscard]] std::vector<std::int64_t> to_member_starts(std::vector<std::int64_t> starts);
  void cut_into_streams(int streams);
  void mix(const Source& source, const std::vector<double>& proportions);
  [[nodiscard]] std::uint64_t make_fingerprint(bool is_weighted) const;

  std::optional<std::vector<std::int64_t>> indices_;
  std::int64_t members_;
  std::int64_t length_;
  bool shuffles_;
  int repeats_;
  std::vector<double> cumulative_weights_;

  // Under `block_shuffle`. The first counts members and has the end too, unless a mixture took it.
  std::vector<std::int64_t> block_starts_;
  std::vector<std::int64_t> stream_starts_;

  std::optional<Mixture> mixture_;
  std::uint64_t fingerprint_ = 0;
  int sequential_streams_ = 0;
  bool takes_much_of_each_group_ = false;
};

// One epoch. Immutable; `sampling` must outlive it.
class EpochSamples {
 public:
  // `epoch_random` is the epoch's own stream, and `run_random` is the same for all epochs.
  EpochSamples(const Sampling& sampling, Random epoch_random, Random run_random,
               std::int64_t epoch);

  // Requires 0 <= position < length.
  [[nodiscard]] std::int64_t operator[](std::int64_t position) const;

  // Replaces each position by its sample.
  void look_up(std::span<std::int64_t> positions) const;

  // Which of the members stands at this position.
  [[nodiscard]] std::int64_t member_at(std::int64_t position) const;

 private:
  [[nodiscard]] std::int64_t draw_member(std::int64_t position) const;
  [[nodiscard]] std::int64_t member_of_shuffled_blocks(std::int64_t place) const;

  const Sampling& sampling_;
  Random random_;
  Permutation permutation_;               // Of the members, or of the blocks.
  std::vector<std::int64_t> block_ends_;  // With the blocks laid end to end in that order.
  std::optional<Mixture::Epoch> mixed_;
};

}  // namespace headrace
