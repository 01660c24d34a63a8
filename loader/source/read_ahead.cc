#include "loader/source/read_ahead.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/timed.h"
#include "base/workers.h"
#include "headrace/error.h"

namespace headrace {
namespace {

constexpr std::uint64_t kSampleLeadBytes = 32 << 20;
constexpr std::int64_t kLongestSkip = 64;
constexpr int kReaders = 4;  // Reads in flight, which a network file system needs.
constexpr int kProbes = 4;

// Buffers for groups come in few sizes, so that they can be used again.
std::uint64_t buffer_size(std::uint64_t bytes) {
  constexpr std::uint64_t kStep = 256 << 10;
  return std::max<std::uint64_t>((bytes + kPixelSlack + kStep - 1) / kStep * kStep, 4 * kStep);
}

class RowReader final : public SampleReader {
 public:
  RowReader(ReadAhead& storage, const Reader& reader, std::span<const std::size_t> columns)
      : storage_(storage), reader_(reader), columns_(columns) {}

  bool try_open(std::span<const std::int64_t> samples,
                std::chrono::nanoseconds& read_time) override {
    open(samples, read_time);
    return true;
  }

  void open(std::span<const std::int64_t> samples, std::chrono::nanoseconds& read_time) override {
    rows_.resize(samples.size());
    held_ = storage_.fetch(samples, rows_, read_time);
    // In one burst, so that the misses in the address translation cache overlap.
    for (const std::size_t column : columns_) {
      for (const Row& row : rows_) __builtin_prefetch(reader_.entry(row, column));
    }
  }

  void close() override { held_.clear(); }

  std::size_t dense_values(std::size_t field,
                           std::span<const std::uint8_t*> addresses) const override {
    if (!reader_.layout().is_dense(field)) return 0;
    for (std::size_t i = 0; i < addresses.size(); ++i)
      addresses[i] = reader_.entry(rows_[i], field);
    return reader_.layout().stride(field);
  }

  StoredImage image(std::size_t sample, std::size_t field, Scratch& scratch) const override {
    return reader_.image(rows_[sample], field, scratch);
  }

  StoredArray array(std::size_t sample, std::size_t field, Scratch& scratch) const override {
    if (!reader_.layout().is_dense(field)) return reader_.array(rows_[sample], field, scratch);
    return {reader_.metadata().schema[field].shape,
            reader_.elements(rows_[sample], field, scratch)};
  }

 private:
  ReadAhead& storage_;
  const Reader& reader_;
  std::span<const std::size_t> columns_;
  std::vector<Row> rows_;
  ReadAhead::Held held_;
};

}  // namespace

std::unique_ptr<SampleReader> ReadAhead::make_reader() {
  return std::make_unique<RowReader>(*this, reader_, columns_);
}

ReadAhead::ReadAhead(Dataset dataset, std::shared_ptr<const Order> order, LoaderOptions& options)
    : dataset_(std::move(dataset)),
      reader_(Reader::of(dataset_)),
      order_(std::move(order)),
      reads_groups_(order_->open_groups() > 0) {
  for (const std::string& name : options.fields) columns_.push_back(dataset_.field_index(name));
  for (const auto& part : reader_.parts())
    local_bytes_ += part->remote() != nullptr ? 0 : part->file_size();
  if (reader_.remote() != nullptr) {
    fetcher_ = std::make_unique<Fetcher>(reader_, *order_, columns_, options);
    if (local_bytes_ == 0) return;
  }
  if (options.io == Io::kAuto) {
    const bool limited = options.memory_budget > 0;
    const bool exceeds =
        std::cmp_greater(local_bytes_, limited ? options.memory_budget : available_memory() / 2);
    options.io = exceeds && (reads_groups_ || limited) ? Io::kRead : Io::kMap;
  }
  budget_ = options.memory_budget > 0
                ? options.memory_budget
                : std::max(kLeastBudget, 2 * kUsualGroup * order_->open_groups());
  if (!fetcher_) options.memory_budget = static_cast<std::int64_t>(budget_);

  const std::uint64_t sample_bytes =
      reader_.file_size() / std::max<std::int64_t>(reader_.size(), 1) + 1;
  const std::uint64_t lead =
      reads_groups_ ? std::min(budget_, reader_.file_size()) / sample_bytes
                    : std::min(budget_ / 2, kSampleLeadBytes) / (sample_bytes + File::kBlock);
  lead_ = std::clamp<std::int64_t>(
      static_cast<std::int64_t>(lead) / std::max<std::int64_t>(order_->longest_batch(), 1), 2,
      1 << 16);
  reads_ = options.io == Io::kRead;
  for (const auto& part : reader_.parts()) {
    if (!reads_ || !part->stays_open()) continue;
    for (const auto access : {Part::Access::kScattered, Part::Access::kDirect})
      files_[{part.get(), access}] = part->open(access);
  }
}

// Under Io::kMap all access goes through the page cache.
std::shared_ptr<const File> ReadAhead::open(const Part& part, Part::Access access) const {
  const auto kept = files_.find({&part, access});
  return kept != files_.end() ? kept->second : part.open(reads_ ? access : Part::Access::kCached);
}

ReadAhead::~ReadAhead() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  work_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

std::string ReadAhead::describe() const {
  const char* unit = reads_groups_ ? "whole groups" : "single samples";
  std::string local =
      reads_ ? fmt::format("storage: reading {} within {} MB", unit, budget_ / 1'000'000)
             : fmt::format("storage: mapped, reading {} ahead", unit);
  if (!fetcher_) return local;
  return local_bytes_ == 0 ? fetcher_->describe() : local + "\n" + fetcher_->describe();
}

void ReadAhead::restart(const Cursor& cursor, int prefetch) {
  if (fetcher_) fetcher_->restart(cursor, prefetch);
  if (local_bytes_ == 0) return;
  const Lock lock(mutex_);
  // Past every step that was known, so that all that is held may go.
  started_ = looked_at_ = std::max(started_, looked_at_) + 3;
  look_at_ = cursor;
  full_ = false;
  skip_ = 1;
  for (const auto& group : std::exchange(unread_, {})) group->done = true;
  group_done_.notify_all();
  while (std::ssize(threads_) < (reads_ && reads_groups_ ? kReaders : 1))
    threads_.push_back(start_thread([this] { run(); }));
  work_.notify_one();
}

void ReadAhead::step(const Cursor& cursor) {
  if (fetcher_) fetcher_->step(cursor);
  const Lock lock(mutex_);
  full_ = false;
  if (++started_ > looked_at_ && !looking_) {
    looked_at_ = started_;
    look_at_ = cursor;
  }
  // While the file is warm, few wake-ups matter more than a full lead.
  if (looked_at_ - started_ <= (skip_ > 1 ? lead_ / 2 : lead_ - 1)) work_.notify_one();
}

template <typename Visit>
void ReadAhead::each_extent(const Row& row, const Visit& visit) const {
  if (row.part->remote() != nullptr) return;
  const std::shared_ptr<const File> file = open(*row.part, Part::Access::kScattered);
  reader_.each_extent(row, columns_, *file,
                      [&](std::size_t, std::uint64_t offset, std::uint64_t size, const auto&) {
                        visit(*file, offset, size);
                      });
}

ReadAhead::Held ReadAhead::fetch(std::span<const std::int64_t> indices, std::span<Row> rows,
                                 std::chrono::nanoseconds& waited) {
  std::ranges::transform(indices, rows.begin(),
                         [&](std::int64_t index) { return reader_.find(index); });
  if (!reads_ && !fetcher_ && !cold_.load(std::memory_order_relaxed)) return {};
  const Timed timed(waited);
  Held held = fetcher_ ? fetcher_->fetch(rows) : Held();
  for (Row& row : rows) {
    if (row.part->remote() != nullptr) continue;
    if (!reads_) {  // Take the page faults here, where they count as reading.
      for (const std::size_t column : columns_)
        std::ignore =
            std::uint8_t{*static_cast<const volatile std::uint8_t*>(reader_.entry(row, column))};
      continue;
    }
    const Place place{row.part, row.group_offset};
    std::shared_ptr<void> memory;
    if (Lock lock(mutex_); groups_.contains(place)) {
      const std::shared_ptr<Group> group = groups_[place];
      group_done_.wait(lock, [&] { return group->done; });
      memory = group->memory;
    }
    if (memory)
      row.group = static_cast<const std::uint8_t*>(memory.get()) + row.group_offset % File::kBlock;
    held.push_back(memory ? memory
                          : reader_.copy(row, columns_, *open(*row.part, Part::Access::kScattered),
                                         /*forget=*/true));
  }
  return held;
}

void ReadAhead::run() {
  for (Lock lock(mutex_); !stopping_;) {
    // Looking comes first, unless it would leave this the only reader and the disk idle.
    if (may_look_ahead() && (unread_.empty() || threads_.size() > 1)) {
      look_ahead(lock);
    } else if (!unread_.empty()) {
      read_group(lock);
    } else {
      work_.wait(lock);
    }
  }
}

bool ReadAhead::may_look_ahead() const {
  return !looking_ && !full_ && looked_at_ - started_ < lead_;
}

bool ReadAhead::is_cold(const Slice& slice) const {
  bool cold = false;
  for (int probe = 0; probe < kProbes && !cold; ++probe) {
    const Row row = reader_.find(slice.sample(slice.size * probe / kProbes));
    each_extent(row, [&](const File& file, std::uint64_t offset, std::uint64_t size) {
      cold |= !file.is_cached(offset + size / 2);
    });
  }
  return cold;
}

// Asks for a batch's samples, or returns its groups.
std::map<ReadAhead::Place, ReadAhead::Extent> ReadAhead::prepare(const Slice& slice) const {
  std::map<Place, Extent> groups;
  for (std::int64_t slot = 0; slot < slice.size; ++slot) {
    const Row row = reader_.find(slice.sample(slot));
    if (row.part->remote() != nullptr) continue;
    if (reads_groups_) {
      groups[{row.part, row.group_offset}] = {row.part, row.group_offset, row.group_size};
    } else {
      each_extent(row, [&](const File& file, std::uint64_t offset, std::uint64_t size) {
        file.will_need(offset, size);
      });
    }
  }
  return groups;
}

void ReadAhead::look_ahead(Lock& lock) {
  looking_ = true;
  const std::int64_t step = looked_at_;
  const Cursor cursor = look_at_;
  bool cold = true;
  std::map<Place, Extent> groups;
  lock.unlock();
  try {
    const Slice slice = order_->slice(cursor);
    cold = reads_ || is_cold(slice);
    if (cold) groups = prepare(slice);
  } catch (const std::exception&) {
    groups.clear();  // The worker that needs these samples meets the same fault, and reports it.
  }
  lock.lock();
  looking_ = false;
  if (step != looked_at_) return;
  for (const auto& [place, extent] : groups) {
    if (groups_.contains(place)) groups_[place]->last_step = step;
  }
  for (const auto& [place, extent] : groups) full_ |= !admit(extent);
  if (!unread_.empty()) work_.notify_all();
  if (full_) return;
  skip_ = cold ? 1 : std::min(2 * skip_, kLongestSkip);
  if (cold || skip_ == kLongestSkip) cold_ = cold;
  for (; looked_at_ < step + skip_; ++looked_at_) look_at_ = order_->after(look_at_);
}

// False if the budget is spent on groups that are needed sooner.
bool ReadAhead::admit(const Extent& extent) {
  const Place place{extent.part, extent.offset};
  if (const auto known = groups_.find(place); known != groups_.end()) {
    if (!known->second->done || known->second->memory || !reads_) return true;
    held_bytes_ -= buffer_size(known->second->extent.size);  // Its read was called off, or failed.
    groups_.erase(known);
  }
  const std::uint64_t lead_in = extent.offset % File::kBlock;
  const Extent blocks{extent.part, extent.offset - lead_in,
                      (lead_in + extent.size + File::kBlock - 1) / File::kBlock * File::kBlock};
  // The rest is for the buffers that are idle, or that a worker still holds.
  const std::uint64_t usable = budget_ - std::min(budget_ / 2, 3 * kUsualGroup);
  if (buffer_size(blocks.size) > usable) return true;
  while (held_bytes_ + buffer_size(blocks.size) > usable) {
    const auto oldest = std::ranges::min_element(
        groups_, {}, [](const auto& entry) { return entry.second->last_step; });
    if (oldest->second->last_step + 2 >= started_ || !oldest->second->done) return false;
    held_bytes_ -= buffer_size(oldest->second->extent.size);
    groups_.erase(oldest);
  }
  held_bytes_ += buffer_size(blocks.size);
  unread_.push_back(groups_[place] =
                        std::make_shared<Group>(Group{blocks, lead_in + extent.size, looked_at_}));
  return true;
}

void ReadAhead::read_group(Lock& lock) {
  const std::shared_ptr<Group> group = std::move(unread_.front());
  unread_.pop_front();
  lock.unlock();
  const auto [part, offset, size] = group->extent;
  std::shared_ptr<void> memory;
  try {
    const std::shared_ptr<const File> file = open(*part, Part::Access::kDirect);
    if (reads_) {
      memory = pool_->take(buffer_size(size));
      file->read_blocks(offset, {static_cast<std::uint8_t*>(memory.get()), size}, group->needed);
      if (!file->is_direct()) file->forget(offset, size);
    } else {
      file->will_need(offset, size);
    }
  } catch (const std::exception&) {
    memory = nullptr;  // Its samples are then read one by one, and an error names the sample.
  }
  lock.lock();
  group->memory = std::move(memory);
  group->done = true;
  group_done_.notify_all();
}

}  // namespace headrace
