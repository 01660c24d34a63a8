#pragma once

// Which sample stands at each position of an epoch. Stored states depend on every draw here: a
// change needs a new state version that keeps the old order for old states.

#include <cstdint>
#include <optional>
#include <vector>

#include "headrace/loader.h"
#include "headrace/random.h"
#include "loader/order/mixture.h"
#include "loader/order/permutation.h"

namespace headrace {

// What all epochs share. Immutable.
class Sampling {
 public:
  // Takes the indices and weights out of `options`. Throws ArgumentError if they make no sense.
  Sampling(const Dataset& dataset, LoaderOptions& options);

  [[nodiscard]] std::int64_t length() const { return length_; }

  // Differs between any two that give different orders from one seed.
  [[nodiscard]] std::uint64_t fingerprint() const { return fingerprint_; }

  // How many stretches of the file are gone through side by side, or 0 if reads are scattered.
  [[nodiscard]] int sweeps() const { return sweeps_; }

  // Whether much of each stretch is needed.
  [[nodiscard]] bool is_dense() const { return dense_; }

 private:
  friend class EpochSamples;

  [[nodiscard]] std::int64_t member(std::int64_t i) const { return indices_ ? (*indices_)[i] : i; }
  [[nodiscard]] std::vector<double> class_weights(const Dataset& dataset) const;
  void accumulate(std::vector<double> weights);
  [[nodiscard]] std::vector<std::int64_t> in_members(std::vector<std::int64_t> starts);
  void mix(const Dataset& dataset, const std::vector<double>& proportions);
  void find_blocks(const Dataset& dataset, int streams);

  std::optional<std::vector<std::int64_t>> indices_;
  std::int64_t members_;
  std::int64_t length_;
  bool shuffle_;
  int repeats_;
  std::vector<double> cumulative_weights_;
  std::vector<std::int64_t>
      block_starts_;  // In members, with the end. Empty unless it shuffles blocks.
  std::vector<std::int64_t> stream_starts_;
  std::optional<Mixture> mixture_;
  std::uint64_t fingerprint_ = 0;
  int sweeps_ = 0;
  bool dense_ = false;
};

// One epoch. Immutable; `sampling` must outlive it.
class EpochSamples {
 public:
  // `random` is the epoch's own, and `lasting` is the same for all.
  EpochSamples(const Sampling& sampling, Random random, Random lasting, std::int64_t epoch);

  // Requires 0 <= position < length.
  [[nodiscard]] std::int64_t operator[](std::int64_t position) const;

  // Replaces each position by its sample.
  void look_up(std::span<std::int64_t> positions) const;

 private:
  [[nodiscard]] std::int64_t from_blocks(std::int64_t place) const;

  const Sampling& sampling_;
  Random random_;
  Permutation permutation_;               // Of the members, or of the blocks.
  std::vector<std::int64_t> block_ends_;  // With the blocks laid end to end in that order.
  std::optional<Mixture::Epoch> mixed_;
};

}  // namespace headrace
