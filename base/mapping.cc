#include "base/mapping.h"

#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <csignal>

namespace headrace {

// The handler may take no lock, so records form a list that only grows, and are used again.
struct Mapping::Record {
  std::atomic<bool> in_use = true;
  std::atomic<bool> failed = false;
  std::atomic<std::uint8_t*> begin = nullptr;
  std::atomic<std::size_t> size = 0;
  Record* next = nullptr;
};

namespace {

std::atomic<Mapping::Record*> records = nullptr;
struct sigaction host_action;

void on_bus_error(int signal, siginfo_t* info, void* context) {
  const bool is_fault = info->si_code > 0;  // And not sent by kill().
  for (Mapping::Record* record = records; is_fault && record != nullptr; record = record->next) {
    std::uint8_t* begin = record->begin;
    const auto offset =
        reinterpret_cast<std::uintptr_t>(info->si_addr) - reinterpret_cast<std::uintptr_t>(begin);
    if (begin == nullptr || offset >= record->size) continue;
    record->failed = true;
    if (mmap(begin, record->size, PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) !=
        MAP_FAILED)
      return;
  }
  if ((host_action.sa_flags & SA_SIGINFO) != 0) {
    host_action.sa_sigaction(signal, info, context);
  } else if (host_action.sa_handler != SIG_DFL && host_action.sa_handler != SIG_IGN) {
    host_action.sa_handler(signal);
  } else if (is_fault || host_action.sa_handler == SIG_DFL) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
}

Mapping::Record* take_record() {
  [[maybe_unused]] static const int kInstalled = [] {
    struct sigaction action{};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    return sigaction(SIGBUS, &action, &host_action);
  }();
  for (Mapping::Record* record = records; record != nullptr; record = record->next) {
    if (!record->in_use && !record->in_use.exchange(true)) return record;
  }
  auto* record = new Mapping::Record{.next = records};
  while (!records.compare_exchange_weak(record->next, record)) {
  }
  return record;
}

}  // namespace

Mapping::Mapping(const File& file) {
  const std::size_t size = file.size();
  if (size == 0) return;
  void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (address == MAP_FAILED) throw_file_error(file.path(), "map", errno);
  bytes_ = {static_cast<const std::uint8_t*>(address), size};
  record_ = take_record();
  record_->failed = false;
  record_->size = size;
  record_->begin = static_cast<std::uint8_t*>(address);
}

Mapping::~Mapping() {
  if (record_ == nullptr) return;
  munmap(record_->begin.exchange(nullptr), bytes_.size());
  record_->in_use = false;
}

bool Mapping::has_failed() const { return record_ != nullptr && record_->failed; }

}  // namespace headrace
