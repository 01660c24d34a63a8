#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "formats/source/source.h"

namespace headrace {

struct SampleRequest;

// The groups that a loader has in memory or on their way, and the budget that they share. It does
// no I/O and takes no lock: GroupFetcher does both.
//
// Time is counted in steps, one for each batch that is opened. A group may be evicted once no open
// batch can still need it. So a group that is needed later never displaces one that is needed
// sooner, and a budget that is too small serves some groups well and not all of them badly.
class GroupTable {
 public:
  enum class State : std::uint8_t {
    kQueued,
    kLoading,
    kResident,
    kPrefetched,  // It lies in place, and the system has been asked to read it.
    kFailed,      // Its samples are read one by one, so that an error names the right one.
  };

  // A sample for which a request waits.
  struct Waiter {
    std::shared_ptr<SampleRequest> request;
    std::size_t place = 0;  // In the request.
    std::int64_t sample = 0;
  };

  struct Entry {
    SampleGroup group;
    State state = State::kQueued;

    // Its share of the budget. A group with none is dropped as soon as it has been loaded.
    std::uint64_t reserved_bytes = 0;

    // Set while it is resident. Each row that is handed out shares it, and so pins the group.
    std::shared_ptr<const HeldRow> first_row;

    std::vector<Waiter> waiters;

    std::int64_t last_step = 0;      // The latest that is known to need it.
    std::int64_t planned_step = -1;  // The latest that `planned_samples` counts.
    std::int64_t planned_samples = 0;

    [[nodiscard]] bool is_kept() const { return reserved_bytes > 0; }
    [[nodiscard]] bool is_on_its_way() const {
      return state == State::kQueued || state == State::kLoading;
    }
  };

  explicit GroupTable(std::uint64_t budget_bytes) : budget_bytes_(budget_bytes) {}

  // What a group of `bytes` is given, and so takes of the budget.
  [[nodiscard]] static std::size_t buffer_size(std::size_t bytes);

  // By the group's first sample. Null if it is not in the table. An entry stays where it is until
  // it is removed.
  [[nodiscard]] Entry* find(std::int64_t first_sample);

  // Whether the group would fit if the table held nothing else.
  [[nodiscard]] bool can_ever_fit(const SampleGroup& group) const;

  // Evicts what it must, and adds the group within the budget. Returns null if the budget is spent
  // on groups that may still be needed. An empty table takes a group of any size.
  [[nodiscard]] Entry* add_within_budget(const SampleGroup& group, std::int64_t steps_opened);

  // Adds a group that will not be kept.
  Entry& add_outside_budget(const SampleGroup& group);

  // Gives back the entry's share of the budget, and its memory.
  void release(Entry& entry);

  // Requires that nothing waits for the entry.
  void remove(Entry& entry);

  // Evicts the groups whose samples have all been in a batch, so that few buffers serve. With
  // `keep_resident`, it leaves those that are in memory.
  void evict_used_up(std::int64_t steps_opened, bool keep_resident);

  // The entries in this state, in no particular order.
  [[nodiscard]] std::vector<Entry*> entries_in(State state);

 private:
  [[nodiscard]] static bool may_evict(const Entry& entry, std::int64_t steps_opened);

  std::uint64_t budget_bytes_;
  std::uint64_t reserved_bytes_ = 0;
  std::map<std::int64_t, Entry> entries_;
};

}  // namespace headrace
