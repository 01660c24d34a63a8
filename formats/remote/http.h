#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/remote/connections.h"
#include "formats/remote/shared_text.h"
#include "formats/remote/url.h"

namespace headrace::remote {

// Throws the FileError for an object that is no longer the one that was opened.
[[noreturn]] void throw_changed(std::string_view name);

// AWS credentials, for libcurl's Signature Version 4.
struct Signing {
  std::string key;
  std::string secret;
  std::string token;
  std::string region;
};

// Where one attempt of a request goes, and with which credentials.
struct Access {
  std::string url;
  Signing signing;           // Not used if its key is empty.
  std::string bearer_token;  // Only the origin of `url` gets it.
};

// A reply that is no success.
struct Refusal {
  long status = 0;
  std::string body;
  std::string region;      // Its x-amz-bucket-region.
  std::string error_code;  // Its X-Error-Code.
  Access access;           // Of the attempt that was refused.
};

struct Request {
  std::string url;
  std::string name;          // For messages. By default, the URL without its secrets.
  std::int64_t offset = 0;   // If negative, the last so many bytes, or all if there are fewer.
  std::int64_t length = -1;  // At most so many bytes. Negative: all.
  std::string version;       // An earlier Download's. It is an error if the object has changed.

  std::vector<std::string> headers;
  std::string certificates;  // A file of authorities to trust, unless AWS_CA_BUNDLE names one.

  // Called before each attempt, since credentials expire. If null, the attempt goes to `url`.
  std::function<Access()> access;

  // Holds where `url` last redirected to. Copies of this request go straight there until that
  // fails. Without it, a request that has `headers` or `access` follows no redirect.
  std::shared_ptr<SharedText> redirect_target;

  // Called first for a refusal. True if `access` will now give something better, to try at once.
  std::function<bool(const Refusal&)> correct;

  // Called for a refusal that is not worth another try. May throw a better error than the default.
  std::function<void(const Refusal&)> explain;

  std::string post;         // Makes it a POST of this body.
  bool once = false;        // No second try.
  bool put = false;         // Makes it a PUT with no body.
  bool link_local = false;  // No proxy, and a short time-out.

  // Where connections are kept between requests. If null, this request opens and closes its own.
  std::shared_ptr<ConnectionPool> connections;
};

// The body of a reply, read as it arrives, by one thread at a time.
//
// Time-outs, lost connections, throttling and server errors are tried again with back-off, from the
// byte that was reached, until HEADRACE_RETRY_SECONDS pass with no progress. Every failure is a
// FileError that names the object. Waits end when an Interruptible throws.
class Download {
 public:
  // Waits for the reply's headers.
  explicit Download(Request request);
  Download(const Download&) = delete;
  Download& operator=(const Download&) = delete;
  ~Download();

  // Fills `to`, unless the body ends first. Returns the number of bytes.
  std::size_t read(std::span<std::uint8_t> to);

  // The rest of the body. Throws if that is more than `max_bytes`.
  std::string text(std::size_t max_bytes);

  // The size of the whole object, if the server gives it.
  [[nodiscard]] std::optional<std::uint64_t> object_size() const;

  // The object's ETag, or else its date, or else empty.
  [[nodiscard]] const std::string& version() const;

  // The reply's Link header, or empty.
  [[nodiscard]] const std::string& links() const;

  // False if a range was asked for and the server sent all. read() gives the range all the same.
  [[nodiscard]] bool serves_ranges() const;

 private:
  class Transfer;
  std::unique_ptr<Transfer> transfer_;
};

}  // namespace headrace::remote
