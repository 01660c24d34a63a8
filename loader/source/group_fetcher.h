#pragma once

// Reads whole groups on threads of its own, which only wait for the disk or the network.
//
// A group is read for one of two reasons. It is *planned* when the look-ahead sees that a coming
// batch needs it, and only if the budget has room. It is *demanded* when a worker's run needs it,
// and then it goes first, whatever the budget. The run leaves a SampleRequest behind, which
// collects a row for each of its samples. When the request is complete, the listener is called, and
// the run is tried again.
//
// A demanded group for which the budget has no room is read all the same. The samples that requests
// wait for are copied out of it, and it is dropped.
//
// Invariants:
// - A request keeps each row that it has got. So one read of each of its groups completes it, and
//   no budget and no number of open batches can starve it.
// - Kept groups stay within the budget, or are just one. Beyond that there is at most one group for
//   each thread, and the copied samples of the open batches.
// - Nothing is read, and the listener is not called, under the mutex.

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "formats/source/source.h"
#include "loader/schedule/buffer_pool.h"
#include "loader/source/group_table.h"
#include "loader/source/read_policy.h"

namespace headrace {

// The samples of a run that has had to wait. The fetcher's mutex guards it.
struct SampleRequest {
  std::vector<HeldRow> rows;
  std::size_t missing = 0;
  std::exception_ptr error;  // Of the first sample that could not be read.
  std::int64_t completed_at_step = 0;
};

class GroupFetcher {
 public:
  using Clock = std::chrono::steady_clock;

  // `source`, `policy` and `fields` must outlive it. `workers` is the loader's number of threads.
  GroupFetcher(const Source& source, const ReadPolicy& policy, FieldList fields, int workers,
               std::function<void()> arrival_listener);
  GroupFetcher(const GroupFetcher&) = delete;
  GroupFetcher& operator=(const GroupFetcher&) = delete;
  ~GroupFetcher();

  // For the look-ahead.

  // Drops all that is queued or requested, and forgets a failure.
  void restart();

  void set_steps_opened(std::int64_t steps) { steps_opened_ = steps; }

  struct Need {
    SampleGroup group;
    std::int64_t samples = 0;  // How many of them the batch takes.
  };

  // Queues the groups of the batch at `step`. Those that lie in place are only added to
  // `to_prefetch`. Returns false if there was no room for some; it may then be called again.
  [[nodiscard]] bool plan(std::int64_t step, std::span<const Need> needs,
                          std::vector<SampleGroup>& to_prefetch);

  // Whether a run has had to wait since the last call.
  [[nodiscard]] bool take_has_waited() { return has_waited_.exchange(false); }

  // For workers. Both fill in the rows that are not resident yet, and may read single samples from
  // a disk. If they throw the error of a sample, the rows of other samples may have been filled in.

  // Returns false if the run must be tried again after the listener has been called. After true,
  // call end_run() when the run's work is done.
  [[nodiscard]] bool try_acquire(std::span<const std::int64_t> samples, std::span<HeldRow> rows);
  void end_run();

  // The wait can be interrupted.
  void acquire(std::span<const std::int64_t> samples, std::span<HeldRow> rows);

  // For any thread.

  // How long workers have had no run while one was waiting for its bytes, summed over the workers.
  [[nodiscard]] std::chrono::nanoseconds idle_time();

  // Interrupts the reads in flight, and starts no more until the pause has been ended.
  void pause_for_exit(Clock::time_point deadline);
  void end_pause_if_allowed();

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Entry = GroupTable::Entry;
  using State = GroupTable::State;
  struct MissingSample;
  struct LoadResult;

  // These are called without the mutex.
  [[nodiscard]] std::vector<MissingSample> gather(std::span<const std::int64_t> samples,
                                                  std::span<HeldRow> rows, bool is_foreseen);
  void serve_queue();
  [[nodiscard]] LoadResult read(const SampleGroup& group) const;
  [[nodiscard]] HeldRow row_for_waiter(std::int64_t sample, const SampleGroup& group,
                                       const LoadResult& result) const;

  // These require the mutex. Those that take a Lock let go of it meanwhile.
  [[nodiscard]] bool plan_group(const SampleGroup& group, std::vector<SampleGroup>& to_prefetch);
  void look_up(std::span<MissingSample> missing, std::span<HeldRow> rows, bool is_foreseen);
  [[nodiscard]] std::shared_ptr<SampleRequest> submit(std::span<const MissingSample> missing,
                                                      std::span<HeldRow> rows);
  [[nodiscard]] Entry& demand(const SampleGroup& group);
  void enqueue(Entry& entry, std::deque<std::int64_t>& queue);
  void start_thread_if_needed();
  [[nodiscard]] Entry* dequeue();
  void load_here_if_no_thread(Lock& lock);
  bool load(Lock& lock, Entry& entry);
  void serve_waiters_one_by_one(Lock& lock, Entry& entry, const LoadResult& result);
  void deliver(const GroupTable::Waiter& waiter, HeldRow row, const std::exception_ptr& error);
  void drop(Entry& entry, const std::exception_ptr& error);
  void fail_remote_groups(const std::exception_ptr& error);
  void announce_arrival(Lock& lock);
  void forget_abandoned_requests();
  void update_idle_time();

  const Source& source_;
  const ReadPolicy& policy_;
  const FieldList fields_;
  const int workers_;
  const std::function<void()> arrival_listener_;
  const std::shared_ptr<BufferPool> pool_;

  std::atomic<std::int64_t> steps_opened_ = 0;
  std::atomic<bool> has_waited_ = false;
  std::atomic<bool> is_stopping_ = false;
  std::atomic<bool> is_paused_for_exit_ = false;

  std::mutex mutex_;  // Guards all below.
  std::condition_variable work_queued_;
  std::condition_variable load_ended_;
  GroupTable table_;

  // Groups by their first samples. One that is no longer queued is passed over.
  std::deque<std::int64_t> demanded_;
  std::deque<std::int64_t> planned_;

  // A run that is tried again is known by its samples.
  struct SamplesLess {
    using is_transparent = void;
    bool operator()(std::span<const std::int64_t> a, std::span<const std::int64_t> b) const;
  };
  std::map<std::vector<std::int64_t>, std::shared_ptr<SampleRequest>, SamplesLess> requests_;
  std::int64_t requests_swept_at_step_ = 0;
  bool has_news_ = false;  // For the listener.

  // A failure of the network stands for all remote groups that are not yet under way, since each
  // would take its time to give up. It lasts until the next restart.
  std::exception_ptr network_failure_;
  std::int64_t restarts_ = 0;

  std::vector<std::thread> threads_;
  bool was_refused_a_thread_ = false;
  int loads_in_flight_ = 0;

  int incomplete_requests_ = 0;
  int open_runs_ = 0;
  std::chrono::nanoseconds idle_time_{};
  Clock::time_point idle_time_updated_at_;
};

}  // namespace headrace
