#pragma once

#include <arpa/inet.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "headrace/array.h"

namespace headrace {

// An HTTP server on 127.0.0.1 that sends ranges of one file, whatever the path.
class LoopbackServer {
 public:
  enum class Reply : std::uint8_t { kSend, kCorrupt, kRefuse, kStall };

  // Chooses the reply to a request for `size` bytes at `offset`. One call runs at a time.
  using Chooser = std::function<Reply(std::size_t offset, std::size_t size)>;

  explicit LoopbackServer(Bytes file)
      : file_(std::move(file)), listener_(socket(AF_INET, SOCK_STREAM, 0)) {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socklen_t size = sizeof address;
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    if (bind(listener_, generic, size) != 0 || listen(listener_, 64) != 0 ||
        getsockname(listener_, generic, &size) != 0) {
      throw std::runtime_error("cannot listen on the loopback interface");
    }
    port_ = ntohs(address.sin_port);
    acceptor_ = std::thread([this] { accept_connections(); });
  }
  LoopbackServer(const LoopbackServer&) = delete;
  LoopbackServer& operator=(const LoopbackServer&) = delete;
  ~LoopbackServer() {
    is_stopping_ = true;
    acceptor_.join();
    close(listener_);
  }

  [[nodiscard]] std::string url() const {
    return "http://127.0.0.1:" + std::to_string(port_) + "/data.hr";
  }

  void set_chooser(Chooser chooser) {
    const std::scoped_lock lock(mutex_);
    chooser_ = std::move(chooser);
  }

 private:
  // Returns false if the server stops first.
  [[nodiscard]] bool wait_until_readable(int descriptor) const {
    pollfd request{descriptor, POLLIN, 0};
    while (!is_stopping_) {
      if (poll(&request, 1, /*timeout=*/10) > 0) return true;
    }
    return false;
  }

  void accept_connections() {
    std::vector<std::thread> threads;
    while (wait_until_readable(listener_)) {
      const int connection = accept(listener_, nullptr, nullptr);
      if (connection < 0) continue;
      threads.emplace_back([this, connection] {
        while (answer_request(connection)) {
        }
        close(connection);
      });
    }
    for (std::thread& thread : threads) thread.join();
  }

  // Empty if the connection ends first.
  [[nodiscard]] std::string read_request(int connection) const {
    std::string request;
    while (!request.ends_with("\r\n\r\n")) {
      char buffer[1024];
      if (!wait_until_readable(connection)) return "";
      const ssize_t count = recv(connection, buffer, sizeof buffer, 0);
      if (count <= 0) return "";
      request.append(buffer, count);
    }
    return request;
  }

  // The first byte and the end of "A-B", "A-" or "-N". With no such header, the whole file.
  [[nodiscard]] std::pair<std::size_t, std::size_t> range_in(const std::string& request) const {
    const std::size_t found = request.find("bytes=");
    if (found == std::string::npos) return {0, file_.size()};
    const std::size_t start = found + 6;
    const std::size_t dash = request.find('-', start);
    const std::string first = request.substr(start, dash - start);
    const std::string last = request.substr(dash + 1, request.find('\r', dash) - dash - 1);
    if (first.empty())
      return {file_.size() - std::min<std::size_t>(std::stoul(last), file_.size()), file_.size()};
    if (last.empty()) return {std::stoul(first), file_.size()};
    return {std::stoul(first), std::min<std::size_t>(std::stoul(last) + 1, file_.size())};
  }

  Reply choose(std::size_t offset, std::size_t size) {
    const std::scoped_lock lock(mutex_);
    return chooser_ ? chooser_(offset, size) : Reply::kSend;
  }

  // Returns whether the connection stays open.
  bool answer_request(int connection) {
    const std::string request = read_request(connection);
    if (request.empty()) return false;
    const auto [first, end] = range_in(request);
    const Reply reply = choose(first, end - first);
    if (reply == Reply::kStall) return wait_until_readable(connection);  // Until the client leaves.
    if (reply == Reply::kRefuse)
      return send_all(connection, "HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n");

    std::string message = "HTTP/1.1 206 Partial Content\r\n";
    message += "Content-Range: bytes " + std::to_string(first) + "-" + std::to_string(end - 1);
    message += "/" + std::to_string(file_.size()) + "\r\n";
    message += "Content-Length: " + std::to_string(end - first) + "\r\n\r\n";
    message.append(reinterpret_cast<const char*>(file_.data()) + first, end - first);
    if (reply == Reply::kCorrupt) message.back() ^= 1;
    return send_all(connection, message);
  }

  static bool send_all(int connection, const std::string& message) {
    for (std::size_t sent = 0; sent < message.size();) {
      const ssize_t count = send(connection, &message[sent], message.size() - sent, MSG_NOSIGNAL);
      if (count <= 0) return false;
      sent += count;
    }
    return true;
  }

  const Bytes file_;
  const int listener_;
  int port_ = 0;
  std::atomic<bool> is_stopping_ = false;
  std::mutex mutex_;  // Guards `chooser_`.
  Chooser chooser_;
  std::thread acceptor_;
};

}  // namespace headrace
