#include "loader/source/group_table.h"

#include <algorithm>
#include <utility>

#include "base/assert.h"
#include "base/file.h"
#include "loader/schedule/buffer_pool.h"

namespace headrace {
namespace {

// The scheduler opens a batch only when it has dealt all runs of the earlier ones. So a run that
// has yet to ask for its samples belongs to one of the last few batches.
constexpr std::int64_t kStepsInUse = 2;

}  // namespace

// A buffer of at least a block is aligned to one.
std::size_t GroupTable::buffer_size(std::size_t bytes) {
  return BufferPool::rounded_size(std::max(bytes, File::kBlock));
}

GroupTable::Entry* GroupTable::find(std::int64_t first_sample) {
  const auto found = entries_.find(first_sample);
  return found == entries_.end() ? nullptr : &found->second;
}

bool GroupTable::can_ever_fit(const SampleGroup& group) const {
  return buffer_size(group.bytes) <= budget_bytes_;
}

bool GroupTable::may_evict(const Entry& entry, std::int64_t steps_opened) {
  const bool is_pinned = entry.first_row.use_count() > 1;
  return !entry.is_on_its_way() && !is_pinned && entry.last_step + kStepsInUse < steps_opened;
}

GroupTable::Entry* GroupTable::add_within_budget(const SampleGroup& group,
                                                 std::int64_t steps_opened) {
  const std::uint64_t bytes = buffer_size(group.bytes);
  while (reserved_bytes_ > 0 && reserved_bytes_ + bytes > budget_bytes_) {
    Entry* oldest = nullptr;
    for (auto& [first_sample, entry] : entries_) {
      if (!may_evict(entry, steps_opened)) continue;
      if (oldest == nullptr || entry.last_step < oldest->last_step) oldest = &entry;
    }
    if (oldest == nullptr) return nullptr;
    remove(*oldest);
  }
  Entry& entry = add_outside_budget(group);
  entry.reserved_bytes = bytes;
  reserved_bytes_ += bytes;
  return &entry;
}

GroupTable::Entry& GroupTable::add_outside_budget(const SampleGroup& group) {
  const auto [place, is_new] = entries_.try_emplace(group.first, Entry{.group = group});
  HEADRACE_ASSERT(is_new);
  return place->second;
}

void GroupTable::release(Entry& entry) {
  HEADRACE_ASSERT(entry.reserved_bytes <= reserved_bytes_);
  reserved_bytes_ -= std::exchange(entry.reserved_bytes, 0);
  entry.first_row = nullptr;
}

void GroupTable::remove(Entry& entry) {
  HEADRACE_ASSERT(entry.waiters.empty());
  release(entry);
  const std::int64_t first_sample = entry.group.first;
  entries_.erase(first_sample);
}

void GroupTable::evict_used_up(std::int64_t steps_opened, bool keep_resident) {
  for (auto next = entries_.begin(); next != entries_.end();) {
    Entry& entry = (next++)->second;
    if (keep_resident && entry.state == State::kResident) continue;
    const bool is_used_up = entry.planned_samples >= entry.group.count;
    if (is_used_up && may_evict(entry, steps_opened)) remove(entry);
  }
}

std::vector<GroupTable::Entry*> GroupTable::entries_in(State state) {
  std::vector<Entry*> found;
  for (auto& [first_sample, entry] : entries_) {
    if (entry.state == state) found.push_back(&entry);
  }
  return found;
}

}  // namespace headrace
