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

// This machine's address on the route to `host`. The machine's own name would not do, since it
// often resolves to loopback. Empty if there is no route.
std::string address_toward(const std::string& host) {
  const addrinfo hints{.ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  if (host.empty() || getaddrinfo(host.c_str(), "9", &hints, &found) != 0) return "";
  std::array<char, NI_MAXHOST> text{};
  for (const addrinfo* remote = found; remote != nullptr && text[0] == 0;
       remote = remote->ai_next) {
    const int probe = socket(remote->ai_family, SOCK_DGRAM, 0);  // Connecting it sends nothing.
    sockaddr_storage storage{};
    auto* local = reinterpret_cast<sockaddr*>(&storage);
    socklen_t size = sizeof storage;
    if (connect(probe, remote->ai_addr, remote->ai_addrlen) == 0 &&
        getsockname(probe, local, &size) == 0) {
      getnameinfo(local, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
    }
    close(probe);
  }
  freeaddrinfo(found);
  return text.data();
}

std::uint16_t master_port() {
  const std::string text = environment("MASTER_PORT");
  if (text.empty()) return c10d::TCPStoreOptions::kDefaultPort;
  std::uint16_t port = 0;
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data(), end, port).ptr != end || port == 0) {
    throw ArgumentError("MASTER_PORT is '" + text + "'; set it to a number from 1 to 65535");
  }
  return port;
}

void open_store(Rendezvous& rendezvous) {
  const std::filesystem::path file = environment("HEADRACE_MEETING_FILE");
  const std::string host = environment("MASTER_ADDR");
  if (file.empty() && host.empty()) {
    throw ArgumentError(
        "the ranks do not know how to find each other; set MASTER_ADDR to rank 0's machine, or "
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

// Gives the ranks a prefix for their keys that no earlier job has used.
//
// A store may hold the keys of an earlier attempt, and no variable tells attempts apart on every
// machine. So each rank offers a random token, and rank 0 answers each token with the prefix, which
// holds its own token. An answer to a stale token is never read.
class Handshake {
 public:
  explicit Handshake(Ranks ranks) : ranks_(ranks), answered_(ranks.world_size) {}

  // Returns the prefix once every rank has it.
  std::string run(c10d::Store& store, std::chrono::milliseconds timeout) {
    store.set(offer_key(ranks_.rank), token_);
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    while (std::chrono::steady_clock::now() < deadline) {
      if (ranks_.rank == 0) answer_offers(store);
      if (prefix_.empty()) read_answer(store);
      if (!prefix_.empty()) absent_ = absent_ranks(store, prefix_ + "here/", ranks_.world_size);
      if (absent_.empty()) return prefix_;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    throw Error(c10::str(name_ranks(absent_), " did not join within ",
                         std::chrono::duration<double>(timeout).count(),
                         " s; check how the job was launched, or raise distributed.timeout"));
  }

  // The ranks that this one still waits for.
  [[nodiscard]] const std::vector<int>& absent() const { return absent_; }

 private:
  static std::string offer_key(int rank) { return c10::str("headrace/offer/", rank); }
  static std::string answer_key(const std::string& token) { return "headrace/answer/" + token; }
  [[nodiscard]] std::string size_suffix() const { return c10::str("/", ranks_.world_size, "/"); }

  void answer_offers(c10d::Store& store) {
    for (const int rank : absent_) {
      if (!store.check({offer_key(rank)})) continue;
      const std::string offer = store.get_to_str(offer_key(rank));
      if (offer == answered_[rank]) continue;
      answered_[rank] = offer;
      store.set(answer_key(offer), "headrace/" + token_ + size_suffix());
    }
  }

  void read_answer(c10d::Store& store) {
    if (!store.check({answer_key(token_)})) return;
    prefix_ = store.get_to_str(answer_key(token_));
    if (!prefix_.ends_with(size_suffix())) {
      throw ArgumentError(c10::str("rank ", ranks_.rank, " counts ", ranks_.world_size,
                                   " ranks, and rank 0 does not; check how they were launched"));
    }
    store.set(c10::str(prefix_, "here/", ranks_.rank), token_);
  }

  Ranks ranks_;
  std::string token_ = std::to_string(random_number());
  std::string prefix_;                 // Empty until rank 0 has answered.
  std::vector<int> absent_ = {0};      // Before that answer, only rank 0 is known to be missing.
  std::vector<std::string> answered_;  // In rank 0: the last token of each rank.
};

}  // namespace

Rendezvous join_rendezvous(std::chrono::milliseconds timeout) {
  Rendezvous rendezvous{launcher_ranks().value_or(Ranks()), timeout};
  const bool all_are_local = ranks_on_this_host() >= rendezvous.ranks.world_size;
  rendezvous.address = all_are_local ? "127.0.0.1" : address_toward(environment("MASTER_ADDR"));
  if (rendezvous.ranks.world_size == 1) {
    rendezvous.store = c10::make_intrusive<c10d::HashStore>();
    return rendezvous;
  }
  Handshake handshake(rendezvous.ranks);
  try {
    open_store(rendezvous);
    const std::string prefix = handshake.run(*rendezvous.store, timeout);
    rendezvous.store = c10::make_intrusive<c10d::PrefixStore>(prefix, rendezvous.store);
  } catch (const c10::Error& error) {
    throw Error(c10::str("the rendezvous store", rendezvous.store_is_in_rank_0 ? " in rank 0" : "",
                         " closed before ", name_ranks(handshake.absent()),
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
