#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "formats/file/reader.h"
#include "loader/order/order.h"
#include "loader/schedule/buffer_pool.h"

namespace headrace {

// A default memory budget holds two such groups for each stream, and is at least the second figure.
constexpr std::uint64_t kUsualGroup = 5 << 20;
constexpr std::uint64_t kLeastBudget = 256 << 20;

// Fetches the groups of a dataset's remote parts ahead of the workers, many at once.
//
// Where the order needs few groups at a time, or all fit, it holds them in memory. Else it only
// brings them to the cache, and workers read single samples there. A worker whose group was not
// brought fetches it itself, so no budget and no cache is too small.
class Fetcher {
 public:
  // `reader` and `order` must outlive it.
  Fetcher(const Reader& reader, const Order& order, std::vector<std::size_t> columns,
          const LoaderOptions& options);
  ~Fetcher();

  [[nodiscard]] std::string describe() const;

  // As ReadAhead's. A restart also forgets a failure.
  void restart(const Cursor& cursor, int prefetch);
  void step(const Cursor& cursor);

  // Makes the remote rows readable while the result is held. The wait can be interrupted.
  [[nodiscard]] std::vector<std::shared_ptr<void>> fetch(std::span<Row> rows);

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Place = std::pair<const Part*, std::uint64_t>;  // With the group's offset.
  struct Group {
    const Part* part = nullptr;
    std::uint64_t number = 0;
    std::uint64_t room = 0;
    std::int64_t samples = 0;
    std::int64_t used = 0;       // By the steps that were looked at.
    std::int64_t last_step = 0;  // The latest that is known to need it.
    bool done = false;
    std::shared_ptr<void> memory;  // Null if it is not held, or did not come.
  };
  static Place place_of(const Group& group) {
    return {group.part, group.part->group(group.number).offset};
  }

  [[nodiscard]] std::shared_ptr<void> wait_for(const Place& place, Lock& lock);
  void fail(std::int64_t run);

  void look_ahead();
  [[nodiscard]] bool may_look_ahead() const;
  [[nodiscard]] std::vector<Group> groups_at(const Cursor& cursor) const;
  [[nodiscard]] bool is_behind(const Group& group) const {
    return group.done && group.last_step + 2 < started_;
  }
  void note_needs(std::vector<Group>& groups, std::int64_t step);
  bool admit(const Group& group);
  void drop(const Place& place);
  void download();

  const Reader& reader_;
  const Order& order_;
  std::vector<std::size_t> columns_;
  std::uint64_t budget_;
  bool holds_;
  bool holds_all_;
  bool thrashes_;
  std::int64_t lead_;  // How many steps to look ahead at most.
  std::shared_ptr<BufferPool> pool_;
  std::atomic<bool> stopping_ = false;

  std::mutex mutex_;  // Guards all below.
  std::condition_variable may_look_;
  std::condition_variable may_download_;
  std::condition_variable progress_;
  std::int64_t started_ = 0;  // Steps are counted since the start, across jumps.
  std::int64_t looked_at_ = 0;
  std::int64_t trusted_from_ = 0;  // The lead grows with the steps beyond this one.
  std::int64_t reach_;  // And up to this, which grows towards `lead_` when workers have to wait.
  std::int64_t waited_at_ = 0;
  int prefetch_ = 0;
  std::int64_t epoch_ = 0;  // Of the workers' next batch.
  Cursor look_at_;
  bool full_ = false;  // Until the next step.
  std::int64_t restarts_ = 0;
  std::exception_ptr failure_;
  std::map<Place, std::shared_ptr<Group>> groups_;
  std::uint64_t held_bytes_ = 0;
  std::deque<std::shared_ptr<Group>> queue_;
  std::vector<std::thread> threads_;
};

}  // namespace headrace
