#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace headrace::python {

// Passes memory that Python owns to the workers, which must never wait for the GIL. Each request
// is noted, and Python lends a buffer in its place between batches. One that finds none gets null.
class Lender : public std::enable_shared_from_this<Lender> {
 public:
  void lend(std::uintptr_t address, std::size_t size) {
    const std::scoped_lock lock(mutex_);
    lent_.push_back({address, size, requests_});
  }

  // The sizes that are wanted, and the addresses that are no longer used, since the last call.
  std::pair<std::vector<std::size_t>, std::vector<std::uintptr_t>> settle() {
    const std::scoped_lock lock(mutex_);
    for (; !lent_.empty() && lent_.front().since + kPatience < requests_; lent_.pop_front()) {
      returned_.push_back(lent_.front().address);
    }
    return {std::exchange(wanted_, {}), std::exchange(returned_, {})};
  }

  std::shared_ptr<void> take(std::size_t bytes) {
    const std::size_t size = std::bit_ceil(bytes);  // As PyTorch rounds pinned memory.
    const std::scoped_lock lock(mutex_);
    ++requests_;
    wanted_.push_back(size);
    const auto loan = std::ranges::find(lent_, size, &Loan::size);
    if (loan == lent_.end()) return nullptr;
    void* memory = std::bit_cast<void*>(loan->address);
    lent_.erase(loan);
    return {memory, [self = shared_from_this()](void* used) {
              const std::scoped_lock lock(self->mutex_);
              self->returned_.push_back(std::bit_cast<std::uintptr_t>(used));
            }};
  }

 private:
  static constexpr std::int64_t kPatience = 1024;  // Requests, before an unused size goes back.

  struct Loan {
    std::uintptr_t address;
    std::size_t size;
    std::int64_t since;
  };

  std::mutex mutex_;
  std::deque<Loan> lent_;
  std::vector<std::size_t> wanted_;
  std::vector<std::uintptr_t> returned_;
  std::int64_t requests_ = 0;
};

}  // namespace headrace::python
