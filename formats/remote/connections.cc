#include "formats/remote/connections.h"

#include <curl/curl.h>

#include "headrace/error.h"

namespace headrace::remote {

Connection::Connection() {
  [[maybe_unused]] static const CURLcode kInitialized = curl_global_init(CURL_GLOBAL_DEFAULT);
  multi_handle_ = curl_multi_init();
  if (multi_handle_ == nullptr) throw Error("libcurl could not start");
}

Connection::~Connection() {
  if (!is_inherited()) curl_multi_cleanup(multi_handle_);
}

ConnectionPool::~ConnectionPool() {
  for (const std::atomic<Connection*>& slot : idle_) delete slot.load();
}

std::unique_ptr<Connection> ConnectionPool::take() {
  for (std::atomic<Connection*>& slot : idle_) {
    std::unique_ptr<Connection> connection(slot.exchange(nullptr));
    if (connection && !connection->is_inherited()) return connection;
  }
  return std::make_unique<Connection>();
}

void ConnectionPool::give_back(std::unique_ptr<Connection> connection) {
  for (std::atomic<Connection*>& slot : idle_) {
    connection.reset(slot.exchange(connection.release()));
    if (!connection) return;
  }
}

}  // namespace headrace::remote
