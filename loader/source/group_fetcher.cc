#include "loader/source/group_fetcher.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/assert.h"
#include "base/interrupt.h"
#include "base/threads.h"
#include "headrace/error.h"

namespace headrace {
namespace {

// A complete request is taken before the next batch is opened, unless its batch was cancelled.
constexpr std::int64_t kStepsUntilAbandoned = 8;

// The row shares `first_row`, and so pins the group.
HeldRow pinned_row(const GroupTable::Entry& entry, std::int64_t sample) {
  HEADRACE_ASSERT(entry.state == GroupTable::State::kResident && entry.group.contains(sample));
  return {entry.first_row->row.after(sample - entry.group.first), entry.first_row};
}

void take_rows(SampleRequest& request, std::span<HeldRow> rows) {
  HEADRACE_ASSERT(request.missing == 0 && request.rows.size() == rows.size());
  std::ranges::move(request.rows, rows.begin());
  if (request.error) std::rethrow_exception(request.error);
}

}  // namespace

struct GroupFetcher::MissingSample {
  std::size_t place = 0;  // In the run.
  std::int64_t sample = 0;
  SampleGroup group;
  bool awaits_group = false;  // Its group is on its way into memory.
};

struct GroupFetcher::LoadResult {
  enum class Outcome : std::uint8_t { kRead, kCancelled, kNetworkFailed, kFailed };

  Outcome outcome = Outcome::kRead;
  std::shared_ptr<const HeldRow> first_row;
  std::exception_ptr error;
};

bool GroupFetcher::SamplesLess::operator()(std::span<const std::int64_t> a,
                                           std::span<const std::int64_t> b) const {
  return std::ranges::lexicographical_compare(a, b);
}

GroupFetcher::GroupFetcher(const Source& source, const ReadPolicy& policy, FieldList fields,
                           int workers, std::function<void()> arrival_listener)
    : source_(source),
      policy_(policy),
      fields_(fields),
      workers_(workers),
      arrival_listener_(std::move(arrival_listener)),
      pool_(std::make_shared<BufferPool>(policy.max_idle_buffers)),
      table_(policy.max_kept_bytes) {}

GroupFetcher::~GroupFetcher() {
  {
    const Lock lock(mutex_);
    is_stopping_ = true;
  }
  work_queued_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

// For the look-ahead.

void GroupFetcher::restart() {
  const std::exception_ptr cancelled = std::make_exception_ptr(Cancelled());
  const Lock lock(mutex_);
  ++restarts_;
  network_failure_ = nullptr;
  was_refused_a_thread_ = false;
  for (Entry* entry : table_.entries_in(State::kQueued)) drop(*entry, cancelled);
  for (Entry* entry : table_.entries_in(State::kFailed)) drop(*entry, cancelled);
  demanded_.clear();
  planned_.clear();
  requests_.clear();
}

bool GroupFetcher::plan(std::int64_t step, std::span<const Need> needs,
                        std::vector<SampleGroup>& to_prefetch) {
  const Lock lock(mutex_);
  if (network_failure_) return false;
  forget_abandoned_requests();

  // Returns false if the group is not in the table.
  const auto note = [&](const Need& need) {
    Entry* entry = table_.find(need.group.first);
    if (entry == nullptr) return false;
    entry->last_step = std::max(entry->last_step, step);
    if (std::exchange(entry->planned_step, step) != step) entry->planned_samples += need.samples;
    return true;
  };
  // The known groups come first, so that none of them is evicted to make room for a new one.
  bool has_new_group = false;
  for (const Need& need : needs) has_new_group |= !note(need);
  if (!has_new_group) return true;

  table_.evict_used_up(steps_opened_, /*keep_resident=*/policy_.keeps_everything);
  for (const Need& need : needs) {
    if (table_.find(need.group.first) != nullptr) continue;
    if (!plan_group(need.group, to_prefetch)) return false;
    note(need);
  }
  return true;
}

// Returns false if the budget has no room for the group at present.
bool GroupFetcher::plan_group(const SampleGroup& group, std::vector<SampleGroup>& to_prefetch) {
  const bool is_remote = group.residence == Residence::kRemote;
  if (is_remote && !policy_.keeps_remote_groups) {  // Reading it brings it into the cache.
    enqueue(table_.add_outside_budget(group), planned_);
    return true;
  }
  if (!is_remote && !table_.can_ever_fit(group)) return true;  // Its samples are read one by one.
  Entry* entry = table_.add_within_budget(group, steps_opened_);
  if (entry == nullptr) return false;
  if (group.residence == Residence::kInPlace) {
    entry->state = State::kPrefetched;
    to_prefetch.push_back(group);
  } else {
    enqueue(*entry, planned_);
  }
  return true;
}

// Their rows would pin groups for ever. Should the run come after all, it asks again.
void GroupFetcher::forget_abandoned_requests() {
  const std::int64_t step = steps_opened_;
  if (step < requests_swept_at_step_ + kStepsUntilAbandoned) return;
  requests_swept_at_step_ = step;
  std::erase_if(requests_, [&](const auto& entry) {
    const SampleRequest& request = *entry.second;
    return request.missing == 0 && request.completed_at_step + kStepsUntilAbandoned < step;
  });
}

// For workers.

bool GroupFetcher::try_acquire(std::span<const std::int64_t> samples, std::span<HeldRow> rows) {
  Lock lock(mutex_);
  if (!requests_.contains(samples)) {
    lock.unlock();
    const std::vector<MissingSample> missing = gather(samples, rows, /*is_foreseen=*/true);
    lock.lock();
    // Another run with the same samples may have asked meanwhile.
    if (!missing.empty() && !requests_.contains(samples))
      requests_.emplace(std::vector(samples.begin(), samples.end()), submit(missing, rows));
  }

  if (const auto found = requests_.find(samples); found != requests_.end()) {
    if (found->second->missing > 0) {
      has_waited_ = true;
      load_here_if_no_thread(lock);
      return false;
    }
    take_rows(*requests_.extract(found).mapped(), rows);
  }
  update_idle_time();
  ++open_runs_;
  return true;
}

void GroupFetcher::end_run() {
  const Lock lock(mutex_);
  update_idle_time();
  --open_runs_;
}

void GroupFetcher::acquire(std::span<const std::int64_t> samples, std::span<HeldRow> rows) {
  const std::vector<MissingSample> missing = gather(samples, rows, /*is_foreseen=*/false);
  if (missing.empty()) return;
  Lock lock(mutex_);
  const std::shared_ptr<SampleRequest> request = submit(missing, rows);
  const auto is_complete = [&] { return request->missing == 0; };
  load_here_if_no_thread(lock);
  while (!load_ended_.wait_for(lock, Interruptible::kPeriod, is_complete)) {
    Interruptible::check();
    load_here_if_no_thread(lock);
  }
  take_rows(*request, rows);
}

// Fills in the rows that need no wait for a group, and returns the other samples.
std::vector<GroupFetcher::MissingSample> GroupFetcher::gather(std::span<const std::int64_t> samples,
                                                              std::span<HeldRow> rows,
                                                              bool is_foreseen) {
  std::vector<MissingSample> missing;
  missing.reserve(samples.size());
  SampleGroup group;
  for (std::size_t place = 0; place < samples.size(); ++place) {
    if (rows[place].row.is_resident()) continue;
    if (!group.contains(samples[place])) group = source_.group_of(samples[place]);
    missing.push_back({place, samples[place], group});
  }
  {
    const Lock lock(mutex_);
    look_up(missing, rows, is_foreseen);
  }
  const auto is_resident = [&](const MissingSample& each) {
    return rows[each.place].row.is_resident();
  };
  for (const MissingSample& each : missing) {
    if (is_resident(each) || each.awaits_group) continue;
    if (std::optional<HeldRow> row = source_.read_sample(each.sample, fields_))
      rows[each.place] = std::move(*row);
  }
  std::erase_if(missing, is_resident);
  return missing;
}

// Finds which of the samples' groups are resident, and which are worth waiting for.
void GroupFetcher::look_up(std::span<MissingSample> missing, std::span<HeldRow> rows,
                           bool is_foreseen) {
  // A worker may be ahead of the look-ahead, and then plans its own groups.
  bool may_plan = is_foreseen && policy_.reads_local_groups;
  for (MissingSample& each : missing) {
    Entry* entry = table_.find(each.group.first);
    const bool is_buffered = each.group.residence == Residence::kBuffered;
    if (entry == nullptr && may_plan && is_buffered && table_.can_ever_fit(each.group)) {
      entry = table_.add_within_budget(each.group, steps_opened_);
      may_plan = entry != nullptr;
      if (entry != nullptr) enqueue(*entry, planned_);
    }
    if (entry == nullptr) continue;
    entry->last_step = std::max(entry->last_step, steps_opened_ - 1);
    if (entry->state == State::kResident) rows[each.place] = pinned_row(*entry, each.sample);
    each.awaits_group = entry->is_on_its_way() && entry->is_kept();
  }
}

// Moves `rows` into a new request, which waits for the missing samples.
std::shared_ptr<SampleRequest> GroupFetcher::submit(std::span<const MissingSample> missing,
                                                    std::span<HeldRow> rows) {
  const auto request = std::make_shared<SampleRequest>();
  request->rows.resize(rows.size());
  std::ranges::swap_ranges(rows, request->rows);
  request->missing = missing.size();
  update_idle_time();
  ++incomplete_requests_;

  for (const MissingSample& each : missing) {
    GroupTable::Waiter waiter{request, each.place, each.sample};
    const Entry* entry = table_.find(each.group.first);
    const bool is_loading = entry != nullptr && entry->state == State::kLoading;
    if (entry != nullptr && entry->state == State::kResident) {  // It has arrived meanwhile.
      deliver(waiter, pinned_row(*entry, each.sample), nullptr);
    } else if (network_failure_ && each.group.residence == Residence::kRemote && !is_loading) {
      deliver(waiter, {}, network_failure_);
    } else {
      demand(each.group).waiters.push_back(std::move(waiter));
    }
  }
  return request;
}

// Requires that the group is not resident.
GroupFetcher::Entry& GroupFetcher::demand(const SampleGroup& group) {
  Entry* entry = table_.find(group.first);
  const bool may_keep = group.residence != Residence::kRemote || policy_.keeps_remote_groups;
  if (entry == nullptr && may_keep) entry = table_.add_within_budget(group, steps_opened_);
  if (entry == nullptr) entry = &table_.add_outside_budget(group);
  entry->last_step = std::max(entry->last_step, steps_opened_ - 1);
  // With a waiter, it has been demanded before.
  if (entry->state != State::kLoading && entry->waiters.empty()) enqueue(*entry, demanded_);
  return *entry;
}

// The queue and its threads.

void GroupFetcher::enqueue(Entry& entry, std::deque<std::int64_t>& queue) {
  entry.state = State::kQueued;
  queue.push_back(entry.group.first);
  start_thread_if_needed();
  work_queued_.notify_one();
}

void GroupFetcher::start_thread_if_needed() {
  const auto work = loads_in_flight_ + std::ssize(demanded_) + std::ssize(planned_);
  const auto wanted = std::min<std::int64_t>(work, policy_.max_io_threads);
  if (std::ssize(threads_) >= wanted || was_refused_a_thread_ || is_stopping_) return;
  threads_.reserve(policy_.max_io_threads);
  try {
    threads_.push_back(start_thread([this] { serve_queue(); }));
  } catch (const Error&) {
    was_refused_a_thread_ = true;
  }
}

GroupFetcher::Entry* GroupFetcher::dequeue() {
  for (std::deque<std::int64_t>* queue : {&demanded_, &planned_}) {
    while (!queue->empty()) {
      Entry* entry = table_.find(queue->front());
      queue->pop_front();
      if (entry != nullptr && entry->state == State::kQueued) return entry;
    }
  }
  return nullptr;
}

void GroupFetcher::serve_queue() {
  const Interruptible interruptible([this] {
    if (is_stopping_ || is_paused_for_exit_) throw Cancelled();
  });
  Lock lock(mutex_);
  while (!is_stopping_) {
    Entry* entry = is_paused_for_exit_ ? nullptr : dequeue();
    if (entry != nullptr) {
      load(lock, *entry);
    } else {
      work_queued_.wait(lock);
    }
  }
}

// If the system has refused every thread, a worker that waits is better than a loader that stops.
void GroupFetcher::load_here_if_no_thread(Lock& lock) {
  while (threads_.empty() && !demanded_.empty()) {
    Entry* entry = dequeue();
    if (entry == nullptr || !load(lock, *entry)) return;
  }
}

// Loading.

GroupFetcher::LoadResult GroupFetcher::read(const SampleGroup& group) const {
  using Outcome = LoadResult::Outcome;
  const auto allocate = [this](std::size_t bytes) {
    return pool_->take(GroupTable::buffer_size(bytes));
  };
  try {
    HeldRow row = source_.read_group(group, {fields_, allocate, policy_.rereads_cache});
    return {.first_row = std::make_shared<const HeldRow>(std::move(row))};
  } catch (const Cancelled&) {
    return {.outcome = Outcome::kCancelled};
  } catch (const FileError&) {
    const bool is_remote = group.residence == Residence::kRemote;
    return {is_remote ? Outcome::kNetworkFailed : Outcome::kFailed, {}, std::current_exception()};
  } catch (...) {
    return {Outcome::kFailed, {}, std::current_exception()};
  }
}

// Returns false if the read was interrupted. An entry stays in the table while it is loading.
bool GroupFetcher::load(Lock& lock, Entry& entry) {
  using Outcome = LoadResult::Outcome;
  const SampleGroup group = entry.group;
  const std::int64_t restarts_before = restarts_;
  entry.state = State::kLoading;
  ++loads_in_flight_;
  lock.unlock();
  const LoadResult result = read(group);
  lock.lock();

  // A restart promises a new try, so a failure from before it does not count.
  const bool is_stale = result.outcome == Outcome::kNetworkFailed && restarts_ != restarts_before;
  if (result.outcome == Outcome::kCancelled || is_stale) {
    if (entry.waiters.empty()) {
      table_.remove(entry);
    } else {
      enqueue(entry, demanded_);
      has_news_ = true;  // With no thread, only a run that is tried again takes it up.
    }
  } else if (result.outcome == Outcome::kNetworkFailed) {
    drop(entry, result.error);
    fail_remote_groups(result.error);
  } else if (result.outcome == Outcome::kFailed) {
    serve_waiters_one_by_one(lock, entry, result);
    table_.release(entry);
    entry.state = State::kFailed;
  } else if (entry.is_kept()) {
    entry.first_row = result.first_row;
    entry.state = State::kResident;
    for (const GroupTable::Waiter& waiter : std::exchange(entry.waiters, {}))
      deliver(waiter, pinned_row(entry, waiter.sample), nullptr);
  } else {
    serve_waiters_one_by_one(lock, entry, result);
    table_.remove(entry);
  }

  --loads_in_flight_;
  announce_arrival(lock);
  return result.outcome != Outcome::kCancelled;
}

// For a group that is not kept, or could not be read.
HeldRow GroupFetcher::row_for_waiter(std::int64_t sample, const SampleGroup& group,
                                     const LoadResult& result) const {
  if (result.first_row) {
    const HeldRow in_group{result.first_row->row.after(sample - group.first), result.first_row};
    return source_.copy_sample(in_group, fields_);
  }
  // The fault may lie in another sample of the group.
  if (std::optional<HeldRow> row = source_.read_sample(sample, fields_)) return std::move(*row);
  std::rethrow_exception(result.error);
}

// More waiters may come meanwhile, and are served too.
void GroupFetcher::serve_waiters_one_by_one(Lock& lock, Entry& entry, const LoadResult& result) {
  const SampleGroup group = entry.group;
  while (!entry.waiters.empty()) {
    const std::vector<GroupTable::Waiter> waiters = std::exchange(entry.waiters, {});
    lock.unlock();
    std::vector<HeldRow> rows(waiters.size());
    std::vector<std::exception_ptr> errors(waiters.size());
    for (std::size_t i = 0; i < waiters.size(); ++i) {
      try {
        rows[i] = row_for_waiter(waiters[i].sample, group, result);
      } catch (...) {
        errors[i] = std::current_exception();
      }
    }
    lock.lock();
    for (std::size_t i = 0; i < waiters.size(); ++i)
      deliver(waiters[i], std::move(rows[i]), errors[i]);
  }
}

void GroupFetcher::deliver(const GroupTable::Waiter& waiter, HeldRow row,
                           const std::exception_ptr& error) {
  SampleRequest& request = *waiter.request;
  HEADRACE_ASSERT(request.missing > 0 && (error || row.row.is_resident()));
  request.rows[waiter.place] = std::move(row);
  if (!request.error) request.error = error;
  if (--request.missing > 0) return;
  request.completed_at_step = steps_opened_;
  update_idle_time();
  --incomplete_requests_;
  has_news_ = true;
}

void GroupFetcher::drop(Entry& entry, const std::exception_ptr& error) {
  for (const GroupTable::Waiter& waiter : std::exchange(entry.waiters, {}))
    deliver(waiter, {}, error);
  table_.remove(entry);
}

void GroupFetcher::fail_remote_groups(const std::exception_ptr& error) {
  if (!network_failure_) network_failure_ = error;
  for (Entry* entry : table_.entries_in(State::kQueued)) {
    if (entry->group.residence == Residence::kRemote) drop(*entry, network_failure_);
  }
}

void GroupFetcher::announce_arrival(Lock& lock) {
  load_ended_.notify_all();
  if (!std::exchange(has_news_, false)) return;
  lock.unlock();
  arrival_listener_();
  lock.lock();
}

// For any thread.

// Call it before the number of open runs or of incomplete requests changes.
void GroupFetcher::update_idle_time() {
  const Clock::time_point now = Clock::now();
  const int idle_workers = incomplete_requests_ > 0 ? std::max(workers_ - open_runs_, 0) : 0;
  if (idle_workers > 0) idle_time_ += (now - idle_time_updated_at_) * idle_workers;
  idle_time_updated_at_ = now;
}

std::chrono::nanoseconds GroupFetcher::idle_time() {
  const Lock lock(mutex_);
  update_idle_time();
  return idle_time_;
}

void GroupFetcher::pause_for_exit(Clock::time_point deadline) {
  Lock lock(mutex_);
  is_paused_for_exit_ = true;
  load_ended_.wait_until(lock, deadline, [&] { return loads_in_flight_ == 0; });
}

void GroupFetcher::end_pause_if_allowed() {
  if (!is_paused_for_exit_ || !ExitHook::may_end_pause()) return;
  const Lock lock(mutex_);
  is_paused_for_exit_ = false;
  work_queued_.notify_all();
}

}  // namespace headrace
