#pragma once

#include <memory>
#include <string>
#include <thread>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "trainer/distributed/rendezvous.h"

namespace headrace::trainer {

// Finds out which rank is at fault when a collective fails, and ends the job.
//
// The rank that sees the failure raises an alarm in the store. A thread in each rank answers it
// with how many collectives its rank has begun. A rank that gives no answer is dead; else the one
// that is furthest behind has stalled.
class Watchdog {
 public:
  explicit Watchdog(const Rendezvous& rendezvous);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

  void count_collectives_of(c10::intrusive_ptr<c10d::Backend> backend);

  // Runs `call`. If it fails in a collective, or the job has failed, throws an Error with the
  // cause.
  template <typename Call>
  auto guard(const Call& call) {
    throw_if_failed();
    try {
      return call();
    } catch (const std::exception& error) {
      if (is_from_backend(error)) fail(first_line(error));
      throw;
    }
  }

  // Raises the alarm, and throws an Error with the cause that the ranks agree on.
  [[noreturn]] void fail(const std::string& symptom);
  [[nodiscard]] bool has_failed() const;

  // Ends the watchdog, and with `own_error` the other ranks too. Returns whether the job has
  // failed.
  bool stop(bool own_error);

 private:
  struct State;

  void throw_if_failed();
  static bool is_from_backend(const std::exception& error);

  std::shared_ptr<State> state_;  // The thread may be stuck in a frozen store, and outlive this.
  std::thread thread_;
};

}  // namespace headrace::trainer
