#include "trainer/distributed/rendezvous.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <thread>
#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "base/environment.h"
#include "headrace/error.h"
#include "trainer/checkpoint/files.h"

namespace headrace::trainer {
namespace {

// This machine's address on the route to `host`. Its own name often stands for loopback.
std::string address_toward(const std::string& host) {
  const addrinfo hints{.ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  if (host.empty() || getaddrinfo(host.c_str(), "9", &hints, &found) != 0) return "";
  std::array<char, NI_MAXHOST> text{};
  for (const addrinfo* far = found; far != nullptr && text[0] == 0; far = far->ai_next) {
    const int probe = socket(far->ai_family, SOCK_DGRAM, 0);  // Connecting it sends nothing.
    sockaddr_storage storage{};
    auto* near = reinterpret_cast<sockaddr*>(&storage);
    socklen_t size = sizeof storage;
    if (connect(probe, far->ai_addr, far->ai_addrlen) == 0 &&
        getsockname(probe, near, &size) == 0) {
      getnameinfo(near, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
    }
    close(probe);
  }
  freeaddrinfo(found);
  return text.data();
}

std::uint16_t master_port() {
  const std::string text = environment("MASTER_PORT");
  std::uint16_t port = text.empty() ? c10d::TCPStoreOptions::kDefaultPort : 0;
  if (*std::from_chars(text.c_str(), text.c_str() + text.size(), port).ptr != 0 || port == 0) {
    throw ArgumentError("MASTER_PORT is '" + text + "'; set it to a number from 1 to 65535");
  }
  return port;
}

void open_store(Rendezvous& rendezvous) {
  const std::filesystem::path file = environment("HEADRACE_MEETING_FILE");
  const std::string host = environment("MASTER_ADDR");
  if (file.empty() && host.empty()) {
    throw ArgumentError(
        "the ranks have no meeting point; set MASTER_ADDR to rank 0's machine, or "
        "HEADRACE_MEETING_FILE to a new file in a folder that they share");
  }
  if (!file.empty()) {
    (void)File::edit(file, /*create=*/true);  // c10d would wait for a missing folder.
    rendezvous.store = c10::make_intrusive<c10d::FileStore>(file, rendezvous.ranks.world_size);
    rendezvous.store->setTimeout(rendezvous.timeout);
    return;
  }
  rendezvous.store_is_in_rank_0 = environment("TORCHELASTIC_USE_AGENT_STORE") != "True";
  const c10d::TCPStoreOptions options{
      .port = master_port(),
      .isServer = rendezvous.store_is_in_rank_0 && rendezvous.ranks.rank == 0,
      .waitWorkers = false,
      .timeout = rendezvous.timeout};
  try {
    rendezvous.store = c10::make_intrusive<c10d::TCPStore>(host, options);
  } catch (const std::exception& error) {
    throw Error(c10::str(options.isServer ? "cannot listen at " : "cannot reach rank 0 at ", host,
                         ":", options.port, "; check MASTER_ADDR and MASTER_PORT (",
                         first_line(error), ")"));
  }
}

// A store may hold the keys of an earlier attempt, and no variable tells attempts apart on every
// machine. So each rank offers a new token, and rank 0 answers it with the name of this job.
std::string agree_on_job(const Rendezvous& rendezvous, std::vector<int>& absent) {
  c10d::Store& store = *rendezvous.store;
  const int rank = rendezvous.ranks.rank;
  const int size = rendezvous.ranks.world_size;
  const std::string token = std::to_string(random_number());
  const std::string job_end = c10::str("/", size, "/");
  store.set(c10::str("headrace/offer/", rank), token);

  std::string job;
  std::vector<std::string> answered(size);
  const auto deadline = std::chrono::steady_clock::now() + rendezvous.timeout;
  while (std::chrono::steady_clock::now() < deadline) {
    for (const int other : rank == 0 ? absent : std::vector<int>()) {
      const std::string key = c10::str("headrace/offer/", other);
      const std::string offer = store.check({key}) ? store.get_to_str(key) : "";
      if (std::exchange(answered[other], offer) == offer) continue;
      store.set("headrace/answer/" + offer, c10::str("headrace/", token, job_end));
    }
    if (job.empty() && store.check({"headrace/answer/" + token})) {
      job = store.get_to_str("headrace/answer/" + token);
      if (!job.ends_with(job_end)) {
        throw ArgumentError(c10::str("rank ", rank, " counts ", size,
                                     " ranks, and rank 0 does not; check how they were launched"));
      }
      store.set(c10::str(job, "here/", rank), token);
    }
    if (!job.empty()) absent = absent_ranks(store, job + "here/", size);
    if (absent.empty()) return job;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  throw Error(c10::str(name_ranks(absent), " did not join within ",
                       std::chrono::duration<double>(rendezvous.timeout).count(),
                       " s; check how the job was launched, or raise distributed.timeout"));
}

}  // namespace

Rendezvous join_rendezvous(std::chrono::milliseconds timeout) {
  Rendezvous rendezvous{launcher_ranks().value_or(Ranks()), timeout};
  rendezvous.address = ranks_on_this_host() >= rendezvous.ranks.world_size
                           ? "127.0.0.1"
                           : address_toward(environment("MASTER_ADDR"));
  if (rendezvous.ranks.world_size == 1) {
    rendezvous.store = c10::make_intrusive<c10d::HashStore>();
    return rendezvous;
  }
  std::vector<int> absent = {0};
  try {
    open_store(rendezvous);
    rendezvous.store =
        c10::make_intrusive<c10d::PrefixStore>(agree_on_job(rendezvous, absent), rendezvous.store);
  } catch (const c10::Error& error) {
    throw Error(c10::str("the meeting point", rendezvous.store_is_in_rank_0 ? " in rank 0" : "",
                         " closed before ", name_ranks(absent),
                         " had joined: ", first_line(error)));
  }
  return rendezvous;
}

std::string name_ranks(const std::vector<int>& ranks) {
  return (ranks.size() == 1 ? "rank " : "ranks ") + c10::Join(", ", ranks);
}

std::vector<int> absent_ranks(c10d::Store& store, const std::string& prefix, int size) {
  std::vector<int> absent;
  for (int rank = 0; rank < size; ++rank) {
    if (!store.check({prefix + std::to_string(rank)})) absent.push_back(rank);
  }
  return absent;
}

std::string first_line(const std::exception& error) {
  const std::string_view text = error.what();
  return std::string(text.substr(0, text.find('\n')));
}

}  // namespace headrace::trainer
