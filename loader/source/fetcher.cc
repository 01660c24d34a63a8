#include "loader/source/fetcher.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/interrupt.h"
#include "base/workers.h"
#include "formats/file/remote_file.h"
#include "formats/remote/concurrently.h"
#include "headrace/error.h"

namespace headrace {
namespace {

// Buffers come in few sizes, so that they can be used again.
std::uint64_t buffer_size(const GroupEntry& group) {
  const std::uint64_t room = RemoteFile::room_for(group);
  const std::uint64_t step = room > (1 << 20) ? 512 << 10 : 64 << 10;
  return (room + step - 1) / step * step;
}

}  // namespace

Fetcher::Fetcher(const Reader& reader, const Order& order, std::vector<std::size_t> columns,
                 const LoaderOptions& options)
    : reader_(reader), order_(order), columns_(std::move(columns)) {
  std::uint64_t bytes = 0;
  for (const auto& part : reader.parts())
    bytes += part->remote() != nullptr ? part->file_size() : 0;
  const std::uint64_t cache = reader.remote()->cache.limit();
  const std::uint64_t in_use = kUsualGroup * order.groups_in_use();
  const bool scattered = in_use == 0;
  const std::uint64_t all = bytes + bytes / 4;  // With the buffers' spare room.
  // What the cache cannot hold for a scattered order, memory may.
  const bool spills = scattered && bytes >= cache && std::cmp_less(all, available_memory() / 8);
  budget_ = options.memory_budget > 0 ? options.memory_budget
                                      : std::max(kLeastBudget, spills ? all : 2 * in_use);
  holds_all_ = all <= budget_;
  holds_ = holds_all_ || !scattered;
  // Groups go in bursts, and clearing new pages would cost more than receiving them.
  pool_ = std::make_shared<BufferPool>(remote::kConnections + std::min(budget_, all) / kUsualGroup);
  thrashes_ =
      holds_ ? !holds_all_ && in_use > budget_ && std::min(in_use, bytes) >= cache : bytes >= cache;

  std::uint64_t ahead = budget_ / 2;
  // Other ranks are to find a group in the cache, and so is a worker if it is not held.
  if (!holds_ || (!order.owns_streams() && cache > 0)) ahead = std::min(ahead, cache / 2);
  const std::uint64_t per_sample =
      holds_ ? reader.file_size() / std::max<std::int64_t>(reader.size(), 1) + 1 : kUsualGroup;
  const std::uint64_t sharers = scattered || order.owns_streams() ? 1 : options.world_size;
  const std::uint64_t per_step =
      per_sample * sharers * std::max<std::int64_t>(order.longest_batch(), 1);
  lead_ = std::clamp<std::int64_t>(
      static_cast<std::int64_t>(std::min(ahead, reader.file_size()) / per_step), 1, 1 << 16);
  reach_ = (lead_ + 3) / 4;
}

Fetcher::~Fetcher() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  may_look_.notify_all();
  may_download_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

std::string Fetcher::describe() const {
  const std::uint64_t cache = reader_.remote()->cache.limit();
  return fmt::format(
      "storage: fetching whole groups{}, {}",
      holds_ ? fmt::format(" within {} MB", budget_ / 1'000'000) : "",
      cache > 0 ? fmt::format("through a cache of {} MB", cache / 1'000'000) : "with no cache");
}

void Fetcher::restart(const Cursor& cursor, int prefetch) {
  order_.forget();
  const Lock lock(mutex_);
  // Past every step that was known, so that all that is held may go.
  started_ = looked_at_ = std::max(started_, looked_at_) + 3;
  prefetch_ = prefetch;
  trusted_from_ = started_ + prefetch;
  epoch_ = cursor.epoch;
  look_at_ = cursor;
  full_ = false;
  failure_ = nullptr;
  ++restarts_;
  for (const auto& group : std::exchange(queue_, {})) drop(place_of(*group));
  if (threads_.empty()) {
    if (thrashes_) {
      fmt::print(
          stderr,
          "headrace: {}: this order needs more of it at a time than the cache or memory_budget "
          "holds, so it will be fetched many times over. Use block_shuffle, or raise "
          "HEADRACE_CACHE_SIZE.\n",
          reader_.path().string());
    }
    threads_.emplace_back(&Fetcher::look_ahead, this);
    for (int i = 0; i < remote::kConnections; ++i) threads_.emplace_back(&Fetcher::download, this);
  }
  may_look_.notify_one();
}

void Fetcher::step(const Cursor& cursor) {
  const Lock lock(mutex_);
  ++started_;
  full_ = false;
  if (std::exchange(epoch_, cursor.epoch) != cursor.epoch) trusted_from_ = started_ + prefetch_;
  if (may_look_ahead()) may_look_.notify_one();
}

// A loop may end with any epoch, or after a look at one batch. So the lead starts from nothing in
// each, and grows as the caller takes batches. That also lets the first batch have the network.
bool Fetcher::may_look_ahead() const {
  if (full_ || failure_) return false;
  if (look_at_.epoch > epoch_ && (look_at_.epoch > epoch_ + 1 || look_at_.position > 0))
    return false;
  return looked_at_ - started_ <
         std::clamp<std::int64_t>(2 * (started_ - trusted_from_), 1, reach_);
}

// In the order of their first samples.
std::vector<Fetcher::Group> Fetcher::groups_at(const Cursor& cursor) const try {
  const Slice slice = order_.slice(cursor);
  std::vector<Group> groups;
  std::map<Place, std::int64_t> counts;
  for (std::int64_t slot = 0; slot < slice.size; ++slot) {
    const Row row = reader_.find(slice.sample(slot));
    const RemoteFile* file = row.part->remote();
    if (file == nullptr || counts[{row.part, row.group_offset}]++ > 0) continue;
    const std::uint64_t number = row.part->group_number(row.index);
    const GroupEntry entry = row.part->group(number);
    if (holds_ || (reader_.remote()->cache.limit() > entry.size && !file->cached(number, entry)))
      groups.push_back(
          {row.part, number, buffer_size(entry), static_cast<std::int64_t>(entry.rows)});
  }
  for (Group& group : groups) group.used = counts[place_of(group)];
  return groups;
} catch (const std::exception&) {
  return {};  // The worker that needs these samples meets the same fault, and reports it.
}

void Fetcher::look_ahead() {
  const Interruptible interruptible([this] {
    if (stopping_) throw Cancelled();
  });
  for (Lock lock(mutex_);;) {
    may_look_.wait(lock, [&] { return stopping_ || may_look_ahead(); });
    if (stopping_) return;
    const std::int64_t step = looked_at_;
    const Cursor cursor = look_at_;
    lock.unlock();
    std::vector<Group> groups = groups_at(cursor);
    lock.lock();
    if (step != looked_at_ || failure_) continue;
    note_needs(groups, step);
    for (const Group& group : groups) full_ = full_ || !admit(group);
    // Workers that have reached this step must not wait for room.
    if (!full_ || step < started_) {
      ++looked_at_;
      look_at_ = order_.after(cursor);
    }
    progress_.notify_all();
  }
}

// Groups that are used up go at once, so that few buffers serve.
void Fetcher::note_needs(std::vector<Group>& groups, std::int64_t step) {
  for (Group& group : groups) {
    group.last_step = step;
    const auto known = groups_.find(place_of(group));
    if (known != groups_.end() && std::exchange(known->second->last_step, step) != step)
      known->second->used += group.used;
  }
  const auto is_new = [&](const Group& group) { return !groups_.contains(place_of(group)); };
  if (holds_all_ || std::ranges::none_of(groups, is_new)) return;
  for (auto next = groups_.begin(); next != groups_.end();) {
    const auto& [place, group] = *next++;
    if (group->used >= group->samples && is_behind(*group)) drop(place);
  }
}

// False if the budget is spent on groups that are needed sooner.
bool Fetcher::admit(const Group& group) {
  if (groups_.contains(place_of(group))) return true;
  while (holds_ && !groups_.empty() && held_bytes_ + group.room > budget_) {
    const auto oldest = std::ranges::min_element(groups_, {}, [](const auto& entry) {
      return std::pair(!entry.second->done, entry.second->last_step);
    });
    if (!is_behind(*oldest->second)) return false;
    drop(oldest->first);
  }
  held_bytes_ += group.room;
  queue_.push_back(groups_[place_of(group)] = std::make_shared<Group>(group));
  may_download_.notify_one();
  return true;
}

void Fetcher::drop(const Place& place) {
  const auto dropped = groups_.extract(place);
  held_bytes_ -= dropped.mapped()->room;
  dropped.mapped()->done = true;
}

// In a catch block. One failure stands for all that are not yet under way, since each has taken
// its time to give up.
void Fetcher::fail(std::int64_t run) {
  const Lock lock(mutex_);
  if (failure_ || run != restarts_) return;
  failure_ = std::current_exception();
  for (const auto& group : std::exchange(queue_, {})) drop(place_of(*group));
  progress_.notify_all();
}

void Fetcher::download() {
  const Interruptible interruptible([this] {
    if (stopping_) throw Cancelled();
  });
  for (Lock lock(mutex_);;) {
    may_download_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
    if (stopping_) return;
    const std::shared_ptr<Group> group = std::move(queue_.front());
    queue_.pop_front();
    const std::int64_t run = restarts_;
    lock.unlock();
    std::shared_ptr<void> memory;
    try {
      const std::shared_ptr<void> buffer = pool_->take(group->room);
      group->part->remote()->load(group->number, group->part->group(group->number),
                                  static_cast<std::uint8_t*>(buffer.get()),
                                  /*read_soon=*/!holds_ || !order_.owns_streams());
      if (holds_) memory = buffer;
    } catch (const FileError&) {
      fail(run);
    } catch (const std::exception&) {
      memory = nullptr;  // A worker then meets the same fault, and names its sample.
    }
    lock.lock();
    group->memory = std::move(memory);
    group->done = true;
    if (!group->memory) drop(place_of(*group));
    progress_.notify_all();
  }
}

// Null if the group is not held, and is not on its way.
std::shared_ptr<void> Fetcher::wait_for(const Place& place, Lock& lock) {
  for (std::shared_ptr<Group> group;;) {
    if (const auto found = groups_.find(place); found != groups_.end()) group = found->second;
    if (group ? group->done : looked_at_ >= started_ || full_ || failure_)
      return group ? group->memory : nullptr;
    if (group && std::exchange(waited_at_, started_) != started_ &&
        started_ > trusted_from_ + reach_ / 2)
      reach_ = std::min(2 * reach_, lead_);
    Interruptible::check();
    progress_.wait_for(lock, Interruptible::kPeriod);
  }
}

std::vector<std::shared_ptr<void>> Fetcher::fetch(std::span<Row> rows) {
  std::vector<std::shared_ptr<void>> held;
  Place last;
  Lock lock(mutex_);
  for (Row& row : rows) {
    if (row.group != nullptr) continue;
    const Place place{row.part, row.group_offset};
    if (place != last) held.push_back(wait_for(place, lock));
    row.group = static_cast<const std::uint8_t*>(held.back().get());
    last = row.group != nullptr ? place : Place();
    if (row.group != nullptr) continue;
    if (failure_) std::rethrow_exception(failure_);
    const std::int64_t run = restarts_;
    lock.unlock();
    try {
      held.back() = reader_.fetch(row, columns_);
    } catch (const FileError&) {
      fail(run);
      throw;
    }
    lock.lock();
  }
  return held;
}

}  // namespace headrace
