#include "loader/order/order.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "formats/file/reader.h"
#include "headrace/error.h"

namespace headrace {
namespace {

constexpr std::int64_t kBucketBatches = 64;  // How many global batches are sorted together.

// Keys of other random streams, beyond any position or epoch.
constexpr std::uint64_t kSamplesKey = -1;
constexpr std::uint64_t kBucketsKey = -2;
constexpr std::uint64_t kReplacementKey = -3;

}  // namespace

std::int64_t Slice::sample(std::int64_t slot) const {
  const Order& order = stretch->order;
  const std::int64_t position = first + slot * stride;
  if (slot >= size - padding) return stretch->samples[position % order.sampling_.length()];
  if (!order.bucket_column_) return stretch->samples[position];
  if (!stretch->is_sorted) {
    const std::scoped_lock lock(stretch->sorting);
    if (stretch->failure) std::rethrow_exception(stretch->failure);
    try {
      if (!stretch->is_sorted) stretch->sorted = order.sort_by_length(*stretch);
    } catch (const FileError&) {
      stretch->failure = std::current_exception();
      throw;
    }
    stretch->is_sorted = true;
  }
  return stretch->sorted[position - stretch->start.position];
}

void Slice::samples(std::int64_t first_slot, std::span<std::int64_t> out) const {
  const bool direct = !stretch->order.bucket_column_ && padding == 0;
  for (std::int64_t slot = first_slot; std::int64_t& each : out) {
    each = direct ? first + slot * stride : sample(slot);
    ++slot;
  }
  if (direct) stretch->samples.look_up(out);
}

std::int64_t Slice::replacement(std::int64_t slot, int attempt) const {
  return stretch->samples
      [draws(slot).fork(kReplacementKey).fork(attempt).below(stretch->order.sampling_.length())];
}

Order::Order(Dataset dataset, LoaderOptions& options)
    : dataset_(std::move(dataset)),
      sampling_(dataset_, options),
      seed_(options.seed),
      rank_(options.rank),
      world_size_(options.world_size),
      global_batch_(options.batch_size * options.world_size),
      drop_last_(options.drop_last),
      keeps_streams_(options.world_size == 1 ||
                     (options.repeats == 1 && options.bucket_by.empty())),
      shuffles_buckets_(options.shuffle || options.block_shuffle || !options.proportions.empty()) {
  if (options.bucket_by.empty()) return;
  const std::size_t column = dataset_.field_index(options.bucket_by);
  const Field& field = dataset_.schema()[column];
  if (has_fixed_shape(field) || field.type == FieldType::kImage) {
    throw ArgumentError(fmt::format(
        "bucket_by: field '{}' has no length that varies; name text, bytes or a variable array",
        field.name));
  }
  bucket_column_ = column;
}

std::int64_t Order::batch_at(std::int64_t position) const {
  return (std::min(global_batch_, sampling_.length() - position) + world_size_ - 1) / world_size_;
}

Cursor Order::settled(const Cursor& cursor) const {
  const bool has_batch = sampling_.length() - cursor.position >= (drop_last_ ? global_batch_ : 1);
  return has_batch || cursor.position == 0 ? cursor : Cursor{cursor.epoch + 1, 0};
}

Slice Order::slice(const Cursor& cursor) const {
  const Cursor start{
      cursor.epoch,
      bucket_column_ ? cursor.position - cursor.position % (kBucketBatches * global_batch_) : 0};
  const std::scoped_lock lock(mutex_);
  auto* found = std::ranges::find_if(
      recent_, [&](const auto& stretch) { return stretch && stretch->start == start; });
  if (found == recent_.end()) {
    const Random random = Random(seed_).fork(cursor.epoch);
    *--found = std::shared_ptr<Stretch>(new Stretch{
        *this,
        start,
        random,
        {sampling_, random.fork(kSamplesKey), Random(seed_).fork(kSamplesKey), cursor.epoch}});
  }
  std::rotate(recent_.begin(), found, found + 1);
  Slice slice{recent_.front(), cursor.position + rank_, world_size_, batch_at(cursor.position)};
  slice.padding = slice.first + (slice.size - 1) * slice.stride >= sampling_.length() ? 1 : 0;
  return slice;
}

// Lengths come from the cells, so no value is read. A short last batch stays out of the sort, or
// drop_last would always drop the longest samples.
std::vector<std::int64_t> Order::sort_by_length(const Stretch& stretch) const {
  const Reader& reader = Reader::of(dataset_);
  const std::int64_t size =
      std::min(kBucketBatches * global_batch_, sampling_.length() - stretch.start.position);
  std::vector<std::pair<std::uint32_t, std::int64_t>> entries(size);
  for (std::int64_t i = 0; i < size; ++i)
    entries[i].second = stretch.samples[stretch.start.position + i];
  const std::size_t column = bucket_column_.value_or(0);
  reader.each_row(
      size, [&](std::int64_t i) { return entries[i].second; }, column,
      [&](std::int64_t i, const Row& row) {
        entries[i].first = load<Cell>(reader.entry(row, column)).size;
      });
  const std::int64_t batches = size / global_batch_;
  std::stable_sort(entries.begin(), entries.begin() + batches * global_batch_,
                   [](const auto& a, const auto& b) { return a.first < b.first; });
  const Permutation shuffled(batches,
                             stretch.random.fork(kBucketsKey).fork(stretch.start.position));
  std::vector<std::int64_t> samples(size);
  for (std::int64_t i = 0; i < size; ++i) {
    const std::int64_t batch = i / global_batch_;
    samples[i] =
        entries[(shuffles_buckets_ && batch < batches ? shuffled[batch] : batch) * global_batch_ +
                i % global_batch_]
            .second;
  }
  return samples;
}

std::uint64_t Order::fingerprint() const {
  if (!bucket_column_) return sampling_.fingerprint();
  return Random(sampling_.fingerprint())
      .fork(*bucket_column_)
      .fork(global_batch_)
      .fork(shuffles_buckets_ ? 1 : 0)
      .bits();
}

int Order::open_groups() const {
  return sampling_.is_dense() && owns_streams() ? groups_in_use() : 0;
}

void Order::forget() const {
  const std::scoped_lock lock(mutex_);
  recent_ = {};
}

}  // namespace headrace
