#include "formats/file/stats_accumulator.h"

#include <algorithm>
#include <cmath>

#include "headrace/random.h"

namespace headrace {

std::vector<std::int64_t> samples_for_stats(std::int64_t size) {
  const std::int64_t stretches = std::min<std::int64_t>(size, 512);
  std::vector<std::int64_t> samples;
  for (std::int64_t stretch = 0; stretch < stretches; ++stretch) {
    const std::int64_t begin = size * stretch / stretches;
    const std::int64_t end = size * (stretch + 1) / stretches;
    samples.push_back(begin + Random(stretch).below(end - begin));
  }
  return samples;
}

void StatsAccumulator::add_shape(const Shape& shape) {
  if (stats_.min_shape.empty()) {
    stats_.min_shape = shape;
    stats_.max_shape = shape;
  }
  for (std::size_t i = 0; i < shape.size(); ++i) {
    stats_.min_shape[i] = std::min(stats_.min_shape[i], shape[i]);
    stats_.max_shape[i] = std::max(stats_.max_shape[i], shape[i]);
  }
}

void StatsAccumulator::Sums::add(ByteSpan row) {
  // Sums of 32 bits are much faster, and hold the squares of this many values.
  constexpr std::size_t kMaxChunk = 1 << 16;
  while (!row.empty()) {
    const ByteSpan chunk = row.first(std::min(kMaxChunk, row.size()));
    std::uint32_t chunk_values = 0;
    std::uint32_t chunk_squares = 0;
    for (const std::uint32_t value : chunk) {
      chunk_values += value;
      chunk_squares += value * value;
    }
    count += chunk.size();
    values += chunk_values;
    squares += chunk_squares;
    row = row.subspan(chunk.size());
  }
}

void StatsAccumulator::add_pixels(const Pixels& pixels) {
  const auto width = static_cast<std::size_t>(pixels.width);
  for (int c = 0; c < pixels.channels; ++c) {
    for (int y = 0; y < pixels.height; ++y) channels_[c].add({pixels.row(c, y), width});
  }
}

void StatsAccumulator::merge(const StatsAccumulator& other) {
  add_shape(other.stats_.min_shape);
  add_shape(other.stats_.max_shape);
  add_bytes(other.stats_.stored_bytes);
  has_encoded_images_ |= other.has_encoded_images_;
  for (std::size_t c = 0; c < channels_.size(); ++c) {
    channels_[c].count += other.channels_[c].count;
    channels_[c].values += other.channels_[c].values;
    channels_[c].squares += other.channels_[c].squares;
  }
}

void StatsAccumulator::save(Bytes& to) const {
  extend(to, {reinterpret_cast<const std::uint8_t*>(&channels_), sizeof channels_});
  extend(to, bytes_of(stats_.stored_bytes));
  to.push_back(has_encoded_images_ ? 1 : 0);
  for (const Shape* shape : {&stats_.min_shape, &stats_.max_shape}) {
    to.push_back(shape->size());
    for (const std::int64_t extent : *shape) extend(to, bytes_of(extent));
  }
}

void StatsAccumulator::restore(ByteCursor& from) {
  channels_ = from.take<decltype(channels_)>();
  stats_.stored_bytes = from.take<std::uint64_t>();
  has_encoded_images_ = from.take<std::uint8_t>() != 0;
  for (Shape* shape : {&stats_.min_shape, &stats_.max_shape}) {
    shape->resize(from.take<std::uint8_t>());
    for (std::int64_t& extent : *shape) extent = from.take<std::int64_t>();
  }
}

FieldStats StatsAccumulator::result() const {
  FieldStats stats = stats_;
  for (const Sums& sums : channels_) {
    if (sums.count == 0) break;
    const auto count = static_cast<double>(sums.count);
    const double mean = static_cast<double>(sums.values) / count;
    const double variance = static_cast<double>(sums.squares) / count - mean * mean;
    stats.mean.push_back(mean / 255);
    stats.std.push_back(std::sqrt(std::max(variance, 0.0)) / 255);
  }
  return stats;
}

}  // namespace headrace
