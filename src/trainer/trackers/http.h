#pragma once

#include <functional>
#include <memory>
#include <string>

namespace headrace::trainer {

// One connection to a JSON API, for one thread at a time.
class Http {
 public:
  struct Login {
    std::string token;
    std::string user;
    std::string password;
  };
  struct Reply {
    long status = 0;
    std::string body;
  };

  // `cancelled` is asked about every second during a request.
  Http(const Login& login, std::function<bool()> cancelled);
  Http(const Http&) = delete;
  Http& operator=(const Http&) = delete;

  // A GET, or a POST if there is a body. Throws Error if no reply comes.
  Reply send(const std::string& url, const std::string& body = {});

  [[nodiscard]] std::string escape(const std::string& text) const;

 private:
  std::function<bool()> cancelled_;
  std::shared_ptr<void> headers_;
  std::shared_ptr<void> curl_;
};

}  // namespace headrace::trainer
