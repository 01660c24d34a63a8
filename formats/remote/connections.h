#pragma once

#include <unistd.h>

#include <array>
#include <atomic>
#include <memory>
#include <string>

namespace headrace::remote {

// One of libcurl's multi handles, which keeps its sockets open from one transfer to the next.
// One thread uses it at a time.
class Connection {
 public:
  Connection();
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  [[nodiscard]] void* multi_handle() const { return multi_handle_; }

  // True in a forked child, which must neither use nor close its parent's sockets.
  [[nodiscard]] bool is_inherited() const { return process_ != getpid(); }

  // Memory for a transfer to use, which is kept since clearing new pages costs more than receiving.
  [[nodiscard]] std::string& buffer() { return buffer_; }

 private:
  std::string buffer_;
  void* multi_handle_;
  pid_t process_ = getpid();
};

// Idle connections, for later requests to reuse. Threads may share a pool. It takes no lock, so a
// child that is forked at any moment can go on using it.
class ConnectionPool {
 public:
  ConnectionPool() = default;
  ConnectionPool(const ConnectionPool&) = delete;
  ConnectionPool& operator=(const ConnectionPool&) = delete;
  ~ConnectionPool();

  // An idle connection, or else a new one.
  std::unique_ptr<Connection> take();

  // Closes the connection if the pool is full.
  void give_back(std::unique_ptr<Connection> connection);

 private:
  std::array<std::atomic<Connection*>, 64> idle_{};  // Each owns what it points to.
};

}  // namespace headrace::remote
