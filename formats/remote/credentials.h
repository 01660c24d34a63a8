#pragma once

#include <chrono>
#include <optional>

#include "base/interrupt.h"
#include "formats/remote/http.h"

namespace headrace::remote {

// AWS credentials from the first source that has some, renewed before they expire.
// docs/object-storage.md lists the sources. Threads may share one. No error quotes a secret.
class Credentials {
 public:
  // The key is empty if there are none.
  Signing current();

  struct Lease {
    Signing signing;
    std::optional<std::chrono::system_clock::time_point> expiry;
  };

 private:
  InterruptibleMutex mutex_;
  std::optional<Lease> lease_;
  std::chrono::system_clock::time_point renew_at_;
};

}  // namespace headrace::remote
