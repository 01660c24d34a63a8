#include "trainer/distributed/watchdog.h"

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <mutex>

#include "headrace/error.h"
#include "trainer/checkpoint/files.h"

namespace headrace::trainer {

using std::chrono_literals::operator""ms;

struct Watchdog::State {
  static constexpr auto kPoll = 200ms;
  static constexpr auto kTimeToAnswer = 2000ms;
  static constexpr auto kTimeToThrow = 2000ms;

  Rendezvous rendezvous;  // With a connection of its own.

  std::mutex mutex;
  std::condition_variable changed;
  std::vector<c10::intrusive_ptr<c10d::Backend>> backends;
  std::string symptom;
  std::string verdict;
  bool own_error = false;
  bool heard = false;  // The rank's own thread has the verdict, or wants none.
  bool done = false;

  void run() {
    std::string found;
    try {
      if (wait_for_alarm()) found = call_the_roll();
    } catch (const std::exception&) {
      found = store_is_lost();
    }
    std::unique_lock lock(mutex);
    if (verdict.empty()) verdict = found;
    changed.notify_all();
    if (!changed.wait_for(lock, kTimeToThrow, [&] { return heard; })) {
      say(c10::str("headrace: rank ", rendezvous.ranks.rank, " stops: ", verdict));
      std::_Exit(1);
    }
    done = true;
    changed.notify_all();
  }

  bool wait_for_alarm() {
    do {
      std::unique_lock lock(mutex);
      changed.wait_for(lock, kPoll, [&] { return heard || !symptom.empty(); });
      if (own_error || !symptom.empty()) return true;
      if (heard) return false;
    } while (!rendezvous.store->check({"alarm"}));
    return true;
  }

  std::string call_the_roll() {
    c10d::Store& store = *rendezvous.store;
    std::unique_lock lock(mutex);
    std::uint64_t begun = 0;
    for (const auto& backend : backends) begun += backend->getSequenceNumberForGroup();
    std::string found =
        own_error ? c10::str("rank ", rendezvous.ranks.rank, " failed, and prints why") : "";
    const std::string seen = symptom;
    lock.unlock();

    if (found.empty()) {
      (void)store.compareSet("alarm", "", seen);
      store.set(c10::str("begun/", rendezvous.ranks.rank), std::to_string(begun));
      found = judge();
    }
    found = store.compareSet("verdict", "", found);  // The first one holds for all.
    (void)store.compareSet("alarm", "", found);
    if (rendezvous.store_is_in_rank_0 && rendezvous.ranks.rank == 0) {
      std::this_thread::sleep_for(4 * kPoll);  // For the others to read it.
    }
    return found;
  }

  [[nodiscard]] std::string judge() const {
    c10d::Store& store = *rendezvous.store;
    const int size = rendezvous.ranks.world_size;
    const auto deadline = std::chrono::steady_clock::now() + kTimeToAnswer;
    for (std::vector<int> silent; !(silent = absent_ranks(store, "begun/", size)).empty();) {
      if (store.check({"verdict"})) return store.get_to_str("verdict");
      if (std::chrono::steady_clock::now() > deadline) {
        return name_ranks(silent) + " died or froze. The same command resumes the run";
      }
      std::this_thread::sleep_for(kPoll / 4);
    }
    std::map<std::uint64_t, std::vector<int>> by_progress;
    for (int rank = 0; rank < size; ++rank) {
      by_progress[std::stoull(store.get_to_str(c10::str("begun/", rank)))].push_back(rank);
    }
    if (by_progress.size() == 1) {
      return "all ranks live, but cannot reach each other; check the network and "
             "GLOO_SOCKET_IFNAME (" +
             store.get_to_str("alarm") + ")";
    }
    return c10::str(name_ranks(by_progress.begin()->second), " stalled for ",
                    std::chrono::duration<double>(rendezvous.timeout).count(),
                    " s; if that is to be expected, raise distributed.timeout");
  }

  [[nodiscard]] std::string store_is_lost() const {
    return rendezvous.store_is_in_rank_0 ? "rank 0 died or froze. The same command resumes the run"
                                         : "the meeting point of the ranks does not answer";
  }
};

Watchdog::Watchdog(const Rendezvous& rendezvous) : state_(std::make_shared<State>()) {
  state_->rendezvous = rendezvous;
  state_->rendezvous.store = rendezvous.store->clone();
  thread_ = std::thread([state = state_] { state->run(); });
}

Watchdog::~Watchdog() { (void)stop(/*own_error=*/false); }

void Watchdog::count_collectives_of(c10::intrusive_ptr<c10d::Backend> backend) {
  const std::scoped_lock lock(state_->mutex);
  state_->backends.push_back(std::move(backend));
}

void Watchdog::check() {
  const std::scoped_lock lock(state_->mutex);
  if (state_->verdict.empty()) return;
  state_->heard = true;
  state_->changed.notify_all();
  throw Error(c10::str("rank ", state_->rendezvous.ranks.rank, " stops: ", state_->verdict));
}

void Watchdog::fail(const std::string& symptom) {
  std::unique_lock lock(state_->mutex);
  state_->symptom = symptom;
  state_->changed.notify_all();
  if (!state_->changed.wait_for(lock, 2 * State::kTimeToAnswer,
                                [&] { return !state_->verdict.empty(); })) {
    state_->verdict = state_->store_is_lost();
  }
  lock.unlock();
  check();
  std::abort();
}

bool Watchdog::has_failed() const {
  const std::scoped_lock lock(state_->mutex);
  return !state_->verdict.empty();
}

bool Watchdog::stop(bool own_error) {
  std::unique_lock lock(state_->mutex);
  if (thread_.joinable()) {
    state_->own_error = own_error;
    state_->heard = true;
    state_->changed.notify_all();
    if (state_->changed.wait_for(lock, State::kTimeToThrow, [&] { return state_->done; })) {
      thread_.join();
    } else {
      thread_.detach();
    }
  }
  return own_error || !state_->verdict.empty();
}

// Autograd and futures pass errors on as text, so their types say little.
bool Watchdog::is_from_backend(const std::exception& error) {
  if (dynamic_cast<const Error*>(&error) != nullptr) return false;
  const std::string line = first_line(error);
  return dynamic_cast<const c10::DistError*>(&error) != nullptr ||
         std::ranges::any_of(std::array{"gloo", "Gloo", "NCCL"}, [&](const char* word) {
           return line.find(word) != std::string::npos;
         });
}

}  // namespace headrace::trainer
