#include "loader/order/sampling.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "base/numbers.h"
#include "formats/file/reader.h"
#include "headrace/error.h"

namespace headrace {
namespace {

template <typename T>
std::uint64_t hash_of(const std::vector<T>& values, std::uint64_t seed) {
  return checksum({reinterpret_cast<const std::uint8_t*>(values.data()), values.size() * sizeof(T)},
                  seed);
}

}  // namespace

Sampling::Sampling(const Dataset& dataset, LoaderOptions& options)
    : indices_(std::exchange(options.indices, std::nullopt)),
      members_(indices_ ? std::ssize(*indices_) : dataset.size()),
      length_(options.samples_per_epoch > 0 ? options.samples_per_epoch : members_),
      shuffle_(options.shuffle || options.block_shuffle || !options.proportions.empty()),
      repeats_(options.repeats) {
  for (std::int64_t i = 0; indices_ && i < members_; ++i) {
    if (member(i) < 0 || member(i) >= dataset.size()) {
      throw ArgumentError(fmt::format("indices[{}] is {}, but {} has {} samples", i, member(i),
                                      dataset.path().string(), dataset.size()));
    }
  }
  const bool draws = options.balance_classes || !options.weights.empty();
  if (int{options.balance_classes} + int{!options.weights.empty()} + int{options.block_shuffle} >
      1) {
    throw ArgumentError(
        "weights, balance_classes and block_shuffle each set the order; give one of them");
  }
  const bool mixes = !options.proportions.empty();
  if (draws && mixes)
    throw ArgumentError("proportions cannot go with weights or balance_classes; give one of them");
  if (options.samples_per_epoch > 0 && !draws && !mixes)
    throw ArgumentError("samples_per_epoch goes with weights, balance_classes or proportions");
  if (repeats_ > 1 && !draws && !shuffle_)
    throw ArgumentError("repeats needs a shuffle, or every epoch would leave out the same samples");
  if (draws)
    accumulate(options.balance_classes ? class_weights(dataset)
                                       : std::exchange(options.weights, {}));
  if (options.block_shuffle) find_blocks(dataset, options.streams);
  if (mixes) mix(dataset, options.proportions);

  if (!draws && (!indices_ || std::ranges::is_sorted(*indices_)))
    sweeps_ = options.block_shuffle ? options.streams : shuffle_ ? 0 : 1;
  dense_ = members_ * 4 >= dataset.size();
  fingerprint_ = hash_of(std::vector<std::int64_t>{length_, shuffle_ && !draws ? 1 : 0, repeats_,
                                                   std::ssize(stream_starts_)},
                         hash_of(cumulative_weights_, indices_ ? hash_of(*indices_, 0) : 0));
  if (mixture_) fingerprint_ = mixture_->fingerprint(fingerprint_);
}

std::vector<double> Sampling::class_weights(const Dataset& dataset) const {
  const auto field = std::ranges::find(dataset.schema(), Role::kLabel, &Field::role);
  if (field == dataset.schema().end() || field->type != FieldType::kInteger) {
    throw ArgumentError(dataset.path().string() +
                        ": balance_classes needs a label field; give weights instead");
  }
  const Reader& reader = Reader::of(dataset);
  const std::size_t column = field - dataset.schema().begin();
  std::vector<std::int64_t> labels(members_);
  reader.each_row(
      members_, [&](std::int64_t i) { return member(i); }, column,
      [&](std::int64_t i, const Row& row) {
        Scratch scratch;
        convert_numbers(field->dtype, reader.elements(row, column, scratch).data(), DType::kInt64,
                        &labels[i], 1);
      });
  std::unordered_map<std::int64_t, double> counts;
  for (const std::int64_t label : labels) ++counts[label];
  std::vector<double> weights(members_);
  for (std::int64_t i = 0; i < members_; ++i) weights[i] = 1 / counts[labels[i]];
  return weights;
}

void Sampling::accumulate(std::vector<double> weights) {
  if (std::ssize(weights) != members_)
    throw ArgumentError(
        fmt::format("there are {} weights for {} samples", weights.size(), members_));
  double sum = 0;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (!std::isfinite(sum + weights[i]) || weights[i] < 0)
      throw ArgumentError(
          fmt::format("weights[{}] is {}; give finite weights of 0 or more", i, weights[i]));
    weights[i] = sum += weights[i];
  }
  if (!std::isnormal(sum) && length_ > 0)
    throw ArgumentError("no sample has a weight above 0, so none can be drawn");
  cumulative_weights_ = std::move(weights);
}

// Turns the samples at which some runs start into the members at which they do, and adds the end.
std::vector<std::int64_t> Sampling::in_members(std::vector<std::int64_t> starts) {
  if (indices_) {
    std::ranges::sort(*indices_);
    for (std::int64_t& start : starts)
      start = std::ranges::lower_bound(*indices_, start) - indices_->begin();
  }
  starts.push_back(members_);
  return starts;
}

void Sampling::mix(const Dataset& dataset, const std::vector<double>& proportions) {
  const Reader& reader = Reader::of(dataset);
  std::vector<std::int64_t> starts;
  for (const std::size_t part : reader.source_parts())
    starts.push_back(reader.first_sample_of(part));
  mixture_.emplace(proportions, length_, in_members(std::move(starts)),
                   std::exchange(block_starts_, {}));
}

// The shuffled blocks are laid end to end and cut into streams, which take turns. Neighbouring
// streams start far apart, so that a small batch of a small file mixes well too.
void Sampling::find_blocks(const Dataset& dataset, int streams) {
  block_starts_ = in_members(Reader::of(dataset).group_starts());

  std::int64_t stride = streams * std::int64_t{618} / 1000;
  while (std::gcd(stride, streams) != 1) ++stride;
  std::vector<std::int64_t> stream_at(streams);
  for (std::int64_t stream = 0; stream < streams; ++stream)
    stream_at[stream * stride % streams] = stream;
  stream_starts_.resize(streams);
  std::int64_t start = 0;
  for (const std::int64_t stream : stream_at) {
    stream_starts_[stream] = start;
    start += (length_ + streams - 1 - stream) / streams;
  }
}

EpochSamples::EpochSamples(const Sampling& sampling, Random random, Random lasting,
                           std::int64_t epoch)
    : sampling_(sampling),
      random_(random),
      permutation_(sampling.block_starts_.empty() ? sampling.members_
                                                  : std::ssize(sampling.block_starts_) - 1,
                   random) {
  if (sampling.mixture_) mixed_.emplace(*sampling.mixture_, random, lasting, epoch);
  std::int64_t end = 0;
  for (std::int64_t i = 0; i + 1 < std::ssize(sampling.block_starts_); ++i) {
    const std::int64_t block = permutation_[i];
    block_ends_.push_back(end += sampling.block_starts_[block + 1] - sampling.block_starts_[block]);
  }
}

std::int64_t EpochSamples::from_blocks(std::int64_t place) const {
  const auto end = std::ranges::upper_bound(block_ends_, place);
  const std::int64_t block = permutation_[end - block_ends_.begin()];
  const std::int64_t size = sampling_.block_starts_[block + 1] - sampling_.block_starts_[block];
  return sampling_.block_starts_[block] +
         Permutation(size, random_.fork(block))[place - (*end - size)];
}

std::int64_t EpochSamples::operator[](std::int64_t position) const {
  if (sampling_.repeats_ > 1) position /= sampling_.repeats_;
  const std::vector<double>& weights = sampling_.cumulative_weights_;
  if (!weights.empty()) {
    const double drawn = (1 - random_.fork(position).uniform()) * weights.back();
    return sampling_.member(std::ranges::lower_bound(weights, drawn) - weights.begin());
  }
  if (const std::int64_t streams = std::ssize(sampling_.stream_starts_); streams > 0)
    position = sampling_.stream_starts_[position % streams] + position / streams;
  if (mixed_) return sampling_.member((*mixed_)[position]);
  if (!block_ends_.empty()) return sampling_.member(from_blocks(position));
  return sampling_.member(sampling_.shuffle_ ? permutation_[position] : position);
}

void EpochSamples::look_up(std::span<std::int64_t> positions) const {
  const bool only_shuffles = sampling_.shuffle_ && sampling_.repeats_ == 1 && !mixed_ &&
                             sampling_.cumulative_weights_.empty() && block_ends_.empty() &&
                             sampling_.stream_starts_.empty();
  if (only_shuffles) permutation_.apply(positions);
  for (std::int64_t& at : positions) at = only_shuffles ? sampling_.member(at) : (*this)[at];
}

Split split(std::int64_t size, double validation_share, std::uint64_t seed) {
  if (size < 0 || std::isnan(validation_share) || validation_share < 0 || validation_share > 1) {
    throw ArgumentError(
        fmt::format("cannot split {} samples with a validation_share of {}; give 0 to 1", size,
                    validation_share));
  }
  const Permutation permutation(size, Random(seed));
  const std::int64_t held_out = std::llround(static_cast<double>(size) * validation_share);
  Split parts;
  parts.train.reserve(size - held_out);
  for (std::int64_t i = 0; i < size; ++i)
    (permutation[i] < held_out ? parts.validation : parts.train).push_back(i);
  return parts;
}

}  // namespace headrace
