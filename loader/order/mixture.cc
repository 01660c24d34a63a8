#include "loader/order/mixture.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "headrace/error.h"

namespace headrace {
namespace {

constexpr double kMaxBlocks = 1 << 24;  // In an epoch, whose table of them is held in memory.

}  // namespace

Mixture::Mixture(const std::vector<double>& proportions, std::int64_t length,
                 const std::vector<std::int64_t>& source_starts,
                 const std::vector<std::int64_t>& block_starts)
    : length_(length), by_blocks_(!block_starts.empty()) {
  if (proportions.size() + 1 != source_starts.size()) {
    throw ArgumentError(fmt::format(
        "there are {} proportions for {} sources; give one for each item of the list of datasets",
        proportions.size(), source_starts.size() - 1));
  }
  const double sum = std::accumulate(proportions.begin(), proportions.end(), 0.0);
  if (!std::isnormal(sum) || std::ranges::min(proportions) < 0)
    throw ArgumentError("proportions must be finite and 0 or more, and one must be above 0");

  double share = 0;
  std::int64_t given = 0;
  double blocks = 0;
  for (std::size_t i = 0; i < proportions.size(); ++i) {
    share += proportions[i];
    // The small step up rounds a half alike for [7, 3] and for [0.7, 0.3].
    const std::int64_t end =
        share >= sum
            ? length
            : std::min<std::int64_t>(
                  length, std::llround(share / sum * static_cast<double>(length) * (1 + 0x1p-48)));
    Source source{source_starts[i], source_starts[i + 1] - source_starts[i], end - given};
    given = end;
    if (proportions[i] > 0 && source.size == 0)
      throw ArgumentError(
          fmt::format("proportions[{}] is above 0, but that source has no samples", i));
    if (proportions[i] > 0 && proportions[i] / sum * static_cast<double>(length) < 0.999) {
      throw ArgumentError(fmt::format(
          "proportions[{}] is less than one sample in an epoch of {}; raise samples_per_epoch", i,
          length));
    }
    source.block_starts.assign(std::ranges::lower_bound(block_starts, source.first),
                               std::ranges::upper_bound(block_starts, source.first + source.size));
    const auto repeated = std::ranges::unique(source.block_starts);
    source.block_starts.erase(repeated.begin(), repeated.end());
    if (by_blocks_ && source.count > 0) {
      blocks += static_cast<double>(source.count) / static_cast<double>(source.size) *
                static_cast<double>(source.block_starts.size() - 1);
    }
    sources_.push_back(std::move(source));
  }
  if (blocks > std::max(kMaxBlocks, 2.0 * static_cast<double>(block_starts.size())))
    throw ArgumentError("an epoch of this mixture has too many blocks; lower samples_per_epoch");
}

std::uint64_t Mixture::fingerprint(std::uint64_t seed) const {
  Random random(seed);
  for (const Source& source : sources_) random = random.fork(source.size).fork(source.count);
  return random.bits();
}

Mixture::Epoch::Epoch(const Mixture& mixture, Random random, Random lasting, std::int64_t epoch)
    : by_blocks_(mixture.by_blocks_), places_(mixture.length_, random) {
  for (std::size_t i = 0; i < mixture.sources_.size(); ++i) {
    const Source& source = mixture.sources_[i];
    if (source.count == 0) continue;
    const __uint128_t before = static_cast<__uint128_t>(epoch) * source.count;
    const Run whole{source.first,
                    source.size,
                    lasting.fork(i),
                    static_cast<std::uint64_t>(before / source.size),
                    static_cast<std::int64_t>(before % source.size),
                    source.count};
    by_blocks_ ? add_blocks(source.block_starts, whole) : runs_.push_back(whole);
  }
  if (by_blocks_) {
    for (std::int64_t i = std::ssize(runs_) - 1; i > 0; --i)
      std::swap(runs_[i], runs_[random.below(i + 1)]);
  }
  std::int64_t end = 0;
  for (const Run& run : runs_) ends_.push_back(end += run.count);
}

// Cuts a source's run into one for each block that it meets.
void Mixture::Epoch::add_blocks(const std::vector<std::int64_t>& starts, Run whole) {
  const std::int64_t blocks = std::ssize(starts) - 1;
  for (; whole.count > 0; ++whole.pass) {
    const Random pass = whole.passes.fork(whole.pass);
    const Permutation shuffled(blocks, pass);
    for (std::int64_t i = 0; i < blocks && whole.count > 0; ++i) {
      const std::int64_t block = shuffled[i];
      const std::int64_t size = starts[block + 1] - starts[block];
      const std::int64_t skip = std::min(whole.skip, size);
      const std::int64_t count = std::min(size - skip, whole.count);
      if (count > 0) runs_.push_back({starts[block], size, pass.fork(block), 0, skip, count});
      whole.skip -= skip;
      whole.count -= count;
    }
  }
}

std::int64_t Mixture::Epoch::operator[](std::int64_t place) const {
  if (!by_blocks_) place = places_[place];
  const auto end = std::ranges::upper_bound(ends_, place);
  const Run& run = runs_[end - ends_.begin()];
  const std::int64_t along = run.skip + place - (*end - run.count);
  return run.first +
         Permutation(run.size, run.passes.fork(run.pass + along / run.size))[along % run.size];
}

}  // namespace headrace
