#include "base/mapping.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <mutex>
#include <utility>

#include "base/interrupt.h"
#include "headrace/error.h"

namespace headrace {

// The handler may take no lock, so records form a list that only grows, and are used again.
struct Mapping::Record {
  std::atomic<std::uint8_t*> begin = nullptr;  // Null while the record is not in use.
  std::atomic<std::size_t> size = 0;
  std::atomic<bool> has_failed = false;
  Record* next = nullptr;
  Record* next_unused = nullptr;
};

namespace {

using SignalAction = struct sigaction;
using SignalHandler = void (*)(int, siginfo_t*, void*);

// Guards the changes to all below. A forked child takes it over.
InterruptibleMutex mappings_mutex;

// Holds `mappings_mutex`. The wait for it is short, and must not throw.
class MappingsLock {
  Interruptible uninterrupted_{[] {}};
  std::scoped_lock<InterruptibleMutex> lock_{mappings_mutex};
};

std::atomic<Mapping::Record*> all_records = nullptr;
Mapping::Record* unused_records = nullptr;

// Our handler may be installed several times, each time over another of the host's. That one may
// in turn pass signals to an earlier installation of ours. So each installation is a function of
// its own with its own predecessor, and the chain has no loop.
constexpr std::size_t kMaxInstallations = 16;
std::array<SignalAction, kMaxInstallations> predecessors;
std::size_t installations = 0;

// Returns false unless the address lies in a Mapping.
bool replace_mapping_by_zeros(const void* address) {
  for (Mapping::Record* record = all_records; record != nullptr; record = record->next) {
    std::uint8_t* begin = record->begin;
    const auto offset =
        reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(begin);
    if (begin == nullptr || offset >= record->size) continue;
    record->has_failed = true;
    constexpr int kFlags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS;
    return mmap(begin, record->size, PROT_READ, kFlags, -1, 0) != MAP_FAILED;
  }
  return false;
}

void handle_bus_error(const SignalAction& predecessor, int signal, siginfo_t* info, void* context) {
  const bool is_fault = info->si_code > 0;  // And not sent by kill().
  if (is_fault && replace_mapping_by_zeros(info->si_addr)) return;
  if (predecessor.sa_handler == SIG_IGN && !is_fault) return;
  if (predecessor.sa_handler == SIG_IGN || predecessor.sa_handler == SIG_DFL) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  } else if ((predecessor.sa_flags & SA_SIGINFO) != 0) {
    predecessor.sa_sigaction(signal, info, context);
  } else {
    predecessor.sa_handler(signal);
  }
}

template <std::size_t Installation>
void on_bus_error(int signal, siginfo_t* info, void* context) {
  handle_bus_error(predecessors[Installation], signal, info, context);
}

template <std::size_t... Installations>
constexpr auto make_handlers(std::index_sequence<Installations...> /*numbers*/) {
  return std::array<SignalHandler, kMaxInstallations>{on_bus_error<Installations>...};
}

constexpr auto kBusErrorHandlers = make_handlers(std::make_index_sequence<kMaxInstallations>());

SignalAction present_action() {
  SignalAction action{};
  sigaction(SIGBUS, nullptr, &action);
  return action;
}

bool is_ours(const SignalAction& action) {
  return std::ranges::find(kBusErrorHandlers, action.sa_sigaction) != kBusErrorHandlers.end();
}

// A host that turns one handler on and off, as test runners do, gets the same installation again.
void install_over(const SignalAction& predecessor) {
  std::size_t number = 0;
  while (number < installations && predecessors[number].sa_handler != predecessor.sa_handler)
    ++number;
  if (number == kMaxInstallations) return;
  if (number == installations) predecessors[installations++] = predecessor;
  SignalAction action{};
  action.sa_sigaction = kBusErrorHandlers[number];
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGBUS, &action, nullptr);
}

Mapping::Record* take_record() {
  const MappingsLock lock;
  if (unused_records != nullptr) return std::exchange(unused_records, unused_records->next_unused);
  auto* record = new Mapping::Record{.next = all_records};
  all_records = record;
  return record;
}

void give_back_record(Mapping::Record* record) {
  const MappingsLock lock;
  record->next_unused = unused_records;
  unused_records = record;
}

[[noreturn]] void throw_unmapped(const File& file, int code) {
  if (code != ENOMEM) throw_file_error(file.path(), "map", code);
  throw FileError(
      fmt::format("{}: cannot map it, since this process has reached its limit of mappings or of "
                  "address space. Each open file takes one mapping: write fewer, larger files, or "
                  "raise vm.max_map_count (or `ulimit -v`).",
                  file.path().string()),
      code);
}

}  // namespace

void Mapping::reinstall_handler() {
  if (is_ours(present_action())) return;
  const MappingsLock lock;
  const SignalAction present = present_action();
  if (!is_ours(present)) install_over(present);
}

Mapping::Mapping(const File& file) {
  const std::size_t size = file.size();
  if (size == 0) return;
  reinstall_handler();
  void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (address == MAP_FAILED) throw_unmapped(file, errno);
  bytes_ = {static_cast<const std::uint8_t*>(address), size};
  record_ = take_record();
  record_->has_failed = false;
  record_->size = size;
  record_->begin = static_cast<std::uint8_t*>(address);
}

Mapping::~Mapping() {
  if (record_ == nullptr) return;
  munmap(record_->begin.exchange(nullptr), bytes_.size());
  give_back_record(record_);
}

bool Mapping::has_failed() const { return record_ != nullptr && record_->has_failed; }

}  // namespace headrace
