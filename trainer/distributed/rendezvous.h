#pragma once

#include <chrono>
#include <string>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <vector>

#include "base/ranks.h"

namespace headrace::trainer {

// Where the ranks of one job have found each other.
struct Rendezvous {
  Ranks ranks;
  std::chrono::milliseconds timeout;

  // It holds no key of an earlier job or attempt.
  c10::intrusive_ptr<c10d::Store> store;
  bool store_is_in_rank_0 = false;

  // Where the others can reach this rank. Empty if it is unknown.
  std::string address;
};

// Waits for the ranks that the launcher's variables name. Throws an Error that names the ranks that
// do not come in time.
[[nodiscard]] Rendezvous join_rendezvous(std::chrono::milliseconds timeout);

// "rank 2", or "ranks 2, 5".
[[nodiscard]] std::string name_ranks(const std::vector<int>& ranks);

// Of the ranks below `size`, those for which the key PREFIX + rank is not set.
[[nodiscard]] std::vector<int> absent_ranks(c10d::Store& store, const std::string& prefix,
                                            int size);

// An error's message, without the stack trace that LibTorch adds.
[[nodiscard]] std::string first_line(const std::exception& error);

}  // namespace headrace::trainer
