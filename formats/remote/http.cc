#include "formats/remote/http.h"

#include <curl/curl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cinttypes>
#include <cstdlib>
#include <cstring>
#include <random>
#include <thread>

#include "base/environment.h"
#include "base/interrupt.h"
#include "headrace/error.h"

namespace headrace::remote {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr std::size_t kMaxRefusalBytes = 64 << 10;
constexpr const char* kHashOfNoBody =
    "x-amz-content-sha256: e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

// Until then, a host that cannot be reached is more likely a slip than an outage.
std::atomic<bool> any_server_answered = false;

Seconds seconds_from(const char* variable, double otherwise) {
  const std::string text = environment(variable);
  if (text.empty()) return Seconds(otherwise);
  char* end = nullptr;
  const double seconds = std::strtod(text.c_str(), &end);
  if (*end != '\0' || !(seconds > 0 && seconds < 1e8))
    throw ArgumentError(
        fmt::format("{} is '{}'; give a number of seconds above 0", variable, text));
  return Seconds(seconds);
}

// A libcurl that came in a wheel does not know where this system keeps its certificates.
std::string certificate_bundle(CURL* curl) {
  for (const char* name : {"AWS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (std::string path = environment(name); !path.empty()) return path;
  }
  const char* built_in = nullptr;
  curl_easy_getinfo(curl, CURLINFO_CAINFO, &built_in);
  for (const char* path :
       {built_in, "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
        "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (path != nullptr && access(path, R_OK) == 0) return path;
  }
  return {};
}

// Open connections. A thread keeps them from one request to the next.
struct Connections {
  Connections() {
    [[maybe_unused]] static const CURLcode kStarted = curl_global_init(CURL_GLOBAL_DEFAULT);
    multi = curl_multi_init();
    if (multi == nullptr) throw Error("libcurl could not start");
  }
  Connections(const Connections&) = delete;
  Connections& operator=(const Connections&) = delete;
  ~Connections() {
    if (process == getpid()) curl_multi_cleanup(multi);  // A child must not end its parent's.
  }

  CURLM* multi;
  pid_t process = getpid();
};
thread_local std::unique_ptr<Connections> idle_connections;

bool is_lasting(CURLcode code) {
  return code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_URL_MALFORMAT ||
         code == CURLE_TOO_MANY_REDIRECTS || code == CURLE_PEER_FAILED_VERIFICATION ||
         code == CURLE_SSL_CACERT_BADFILE || code == CURLE_BAD_FUNCTION_ARGUMENT;
}

bool is_passing(const Refusal& reply) {
  return reply.status == 408 || reply.status == 429 ||
         (reply.status >= 500 && reply.status != 501 && reply.status != 505) ||
         reply.body.find("<Code>RequestTimeout</Code>") != std::string::npos;
}

}  // namespace

std::string without_secrets(std::string_view url) {
  std::string text(url.substr(0, url.find_first_of("?#")));
  const std::size_t scheme = text.find("://");
  if (scheme == std::string::npos) return text;
  const std::size_t host = scheme + 3;
  const std::size_t at = text.rfind('@', text.find('/', host));
  if (at != std::string::npos && at >= host) text.erase(host, at + 1 - host);
  return text;
}

std::string percent_encoded(std::string_view text, bool keep_slashes) {
  std::string encoded;
  for (const unsigned char c : text) {
    const bool plain = (c >= '0' && c <= '9') || ((c | 32) >= 'a' && (c | 32) <= 'z') || c == '-' ||
                       c == '.' || c == '_' || c == '~' || (c == '/' && keep_slashes);
    encoded += plain ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02X}", c);
  }
  return encoded;
}

bool is_plain_word(std::string_view text) { return !text.empty() && percent_encoded(text) == text; }

void throw_changed(std::string_view name) {
  throw FileError(fmt::format("{}: the object changed while it was being read. Start again, and "
                              "write new data under a new name.",
                              name),
                  ESTALE);
}

class Download::Transfer {
 public:
  explicit Transfer(Request request)
      : version(request.version),
        request_(std::move(request)),
        connections_(std::move(idle_connections)),
        position_(request_.offset),
        left_(request_.length < 0 ? INT64_MAX : request_.length) {
    if (request_.name.empty()) request_.name = without_secrets(request_.url);
    if (request_.link_local) patience_ = stall_ = Seconds(2);
    if (!connections_ || connections_->process != getpid())
      connections_ = std::make_unique<Connections>();
  }
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer() {
    stop();
    idle_connections = std::move(connections_);
  }

  void open() {
    while (!accepted_ && !ended_) step();
  }

  std::size_t read(std::span<std::uint8_t> to) {
    const std::size_t kept = std::min(to.size(), spill_.size() - spill_used_);
    std::copy_n(spill_.data() + spill_used_, kept, to.data());
    spill_used_ += kept;
    if (spill_used_ == spill_.size()) spill_.resize(spill_used_ = 0);
    to_ = to.subspan(kept);
    progress_at_ = heard_at_ = Clock::now();
    while (!to_.empty() && !ended_) step();
    return to.size() - std::exchange(to_, {}).size();
  }

  [[noreturn]] void fail(std::string_view fault, int code) const {
    throw FileError(fmt::format("{}: {}", request_.name, fault), code);
  }

  std::string version;
  std::optional<std::uint64_t> size;
  bool serves_ranges = true;

 private:
  template <typename Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(curl_, option, value);
  }

  void start() {
    std::vector<std::string> headers = request_.headers;
    const Signing signing = request_.sign ? request_.sign() : Signing();
    curl_ = curl_easy_init();
    if (curl_ == nullptr) throw Error("libcurl could not start");
    if (!signing.key.empty()) {
      set(CURLOPT_AWS_SIGV4, fmt::format("aws:amz:{}:s3", signing.region).c_str());
      set(CURLOPT_USERNAME, signing.key.c_str());
      set(CURLOPT_PASSWORD, signing.secret.c_str());
      headers.emplace_back(kHashOfNoBody);
      if (!signing.token.empty()) headers.push_back("x-amz-security-token: " + signing.token);
    }
    if (version.starts_with('"')) headers.push_back("If-Match: " + version);
    if (request_.put) headers.emplace_back("Content-Length: 0");
    for (const std::string& header : headers)
      headers_ = curl_slist_append(headers_, header.c_str());
    set(CURLOPT_HTTPHEADER, headers_);
    set(CURLOPT_URL, request_.url.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_FOLLOWLOCATION, !request_.sign && request_.headers.empty() ? 1L : 0L);
    set(CURLOPT_REDIR_PROTOCOLS_STR, request_.url.starts_with("https") ? "https" : "http,https");
    set(CURLOPT_MAXREDIRS, 10L);
    if (request_.put) set(CURLOPT_CUSTOMREQUEST, "PUT");
    if (!request_.post.empty()) set(CURLOPT_POSTFIELDS, request_.post.c_str());
    if (request_.link_local) set(CURLOPT_PROXY, "");
    const std::string range = position_ < 0 ? fmt::format("{}", position_)
                              : request_.length >= 0
                                  ? fmt::format("{}-{}", position_, position_ + left_ - 1)
                                  : fmt::format("{}-", position_);
    if (range != "0-") set(CURLOPT_RANGE, range.c_str());
    if (const std::string bundle = certificate_bundle(curl_); !bundle.empty())
      set(CURLOPT_CAINFO, bundle.c_str());
    set(CURLOPT_USERAGENT, "headrace");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_QUICK_EXIT, 1L);  // Else stopping would wait for the name server.
    set(CURLOPT_BUFFERSIZE, 256L << 10);
    set(CURLOPT_WRITEFUNCTION, &Transfer::on_data);
    set(CURLOPT_WRITEDATA, this);
    curl_multi_add_handle(connections_->multi, curl_);
    heard_at_ = Clock::now();
  }

  void stop() {
    if (curl_ == nullptr) return;
    curl_multi_remove_handle(connections_->multi, curl_);
    curl_easy_cleanup(std::exchange(curl_, nullptr));
    curl_slist_free_all(std::exchange(headers_, nullptr));
    accepted_ = changed_ = false;
    refusal_ = {};
  }

  std::string header(const char* name) {
    curl_header* found = nullptr;
    return curl_easy_header(curl_, name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value
                                                                                   : "";
  }

  // Looks at the reply's headers. False if its body is of no use.
  bool inspect() {
    curl_easy_getinfo(curl_, CURLINFO_RESPONSE_CODE, &refusal_.status);
    any_server_answered = true;
    if (refusal_.status != 200 && refusal_.status != 206) return true;
    std::int64_t first = 0;
    curl_off_t total = -1;
    // Some servers send a range with the status 200.
    if (refusal_.status == 200 && header("Content-Range").empty()) {
      curl_easy_getinfo(curl_, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &total);
      serves_ranges = position_ == 0 && request_.length < 0;
    } else {
      std::int64_t stated = -1;
      // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion)
      if (std::sscanf(header("Content-Range").c_str(), "bytes %18" SCNd64 "-%*18d/%18" SCNd64,
                      &first, &stated) < 1 ||
          first < 0)
        return false;
      total = stated;
    }
    std::string now = header("ETag");
    if (now.empty() || now == R"("")") now = header("Last-Modified");
    changed_ = (!version.empty() && !now.empty() && now != version) ||
               (size && total >= 0 && std::cmp_not_equal(*size, total));
    if (changed_) return false;
    if (version.empty()) version = now;
    if (total >= 0) size = total;
    if (position_ < 0 && total >= 0) position_ = std::max<std::int64_t>(0, total + position_);
    skip_ = position_ - first;
    return accepted_ = skip_ >= 0;
  }

  static std::size_t on_data(char* data, std::size_t /*one*/, std::size_t count, void* self) {
    return static_cast<Transfer*>(self)->take({data, count}) ? count : 0;
  }

  bool take(std::string_view data) {
    heard_at_ = Clock::now();
    if (refusal_.status == 0 && !inspect()) return false;
    if (!accepted_) return refusal_.body.append(data).size() < kMaxRefusalBytes;
    const auto skipped = std::min<std::int64_t>(skip_, std::ssize(data));
    skip_ -= skipped;
    const std::string_view used = data.substr(skipped, left_);
    const std::size_t direct = std::min(used.size(), to_.size());
    if (direct > 0) std::memcpy(to_.data(), used.data(), direct);
    to_ = to_.subspan(direct);
    spill_.append(used.substr(direct));
    position_ += std::ssize(used);
    left_ -= std::ssize(used);
    if (!used.empty()) {
      progress_at_ = heard_at_;
      failures_ = 0;
    }
    return skipped + used.size() == data.size();
  }

  void step() {
    if (Clock::now() - checked_at_ >= Interruptible::kPeriod) {
      Interruptible::check();
      checked_at_ = Clock::now();
    }
    if (curl_ == nullptr) start();
    int count = 0;
    curl_multi_poll(connections_->multi, nullptr, 0, Interruptible::kPeriod.count(), nullptr);
    curl_multi_perform(connections_->multi, &count);
    if (const CURLMsg* done = curl_multi_info_read(connections_->multi, &count)) {
      finish(done->data.result);
    } else if (Clock::now() - heard_at_ > stall_) {
      try_again(fmt::format("nothing came for {:g} s", stall_.count()), ETIMEDOUT, patience_);
    }
  }

  void finish(CURLcode code) {
    if (code == CURLE_OK && refusal_.status == 0) inspect();
    const long status = refusal_.status;
    if (changed_ || status == 412) throw_changed(request_.name);
    const bool whole = size ? std::cmp_greater_equal(position_, *size) : code == CURLE_OK;
    if (status == 416 || (accepted_ && (left_ == 0 || whole))) {
      if (status == 416 && position_ <= 0) size = 0;
      ended_ = true;
      stop();
    } else if (status == 200 || status == 206) {
      try_again(accepted_ ? "the reply was cut short" : "the reply was not the range asked for",
                EIO, patience_);
    } else if (status != 0) {
      if (!is_passing(refusal_)) refuse();
      curl_off_t pause = 0;
      curl_easy_getinfo(curl_, CURLINFO_RETRY_AFTER, &pause);
      try_again(fmt::format("the server answered HTTP {}", status), EIO, patience_, Seconds(pause));
    } else if (is_lasting(code)) {
      fail(fmt::format("{}. Check the URL, and for a private authority set SSL_CERT_FILE.",
                       curl_easy_strerror(code)),
           EIO);
    } else {
      const bool slip = !any_server_answered && code != CURLE_OPERATION_TIMEDOUT &&
                        code != CURLE_GOT_NOTHING && code != CURLE_RECV_ERROR;
      try_again(curl_easy_strerror(code), EIO, slip ? std::min(patience_, Seconds(3)) : patience_);
    }
  }

  [[noreturn]] void refuse() {
    refusal_.region = header("x-amz-bucket-region");
    if (request_.explain) request_.explain(refusal_);
    const long status = refusal_.status;
    if (status == 401 || status == 403)
      fail(fmt::format("access is denied (HTTP {}). Check the URL's credentials.", status), EACCES);
    if (status == 404 || status == 410)
      fail(fmt::format("there is no such object (HTTP {}). Check the URL.", status), ENOENT);
    fail(fmt::format("the server refused the request (HTTP {})", status), EIO);
  }

  void try_again(std::string_view fault, int code, Seconds patience, Seconds least_pause = {}) {
    stop();
    if (request_.once) fail(fault, code);
    const Seconds left = patience - (Clock::now() - progress_at_);
    if (left <= Seconds(0)) {
      fail(fmt::format(
               "{}, and {} tries in {:g} s did no better. Check the address and the network.",
               fault, failures_ + 1, patience.count()),
           code);
    }
    // Random, so that ranks that failed together do not return together.
    std::random_device random;
    const Seconds most(std::min(10.0, 0.1 * (1 << std::min(failures_++, 10))));
    const Seconds pause = most * std::uniform_real_distribution(0.5, 1.0)(random);
    const auto until = Clock::now() + std::min(left, std::max(pause, least_pause));
    for (auto now = Clock::now(); now < until; now = Clock::now()) {
      Interruptible::check();
      std::this_thread::sleep_for(std::min<Seconds>(until - now, Interruptible::kPeriod));
    }
  }

  Request request_;
  Seconds patience_ = seconds_from("HEADRACE_RETRY_SECONDS", 300);
  Seconds stall_ = seconds_from("HEADRACE_STALL_SECONDS", 10);
  std::unique_ptr<Connections> connections_;
  std::int64_t position_;  // In the object, of the next byte to arrive.
  std::int64_t left_;
  bool ended_ = false;
  int failures_ = 0;
  Clock::time_point progress_at_ = Clock::now();
  Clock::time_point heard_at_;
  Clock::time_point checked_at_ = Clock::now();

  std::span<std::uint8_t> to_;
  std::string spill_;  // What arrived beyond `to_`.
  std::size_t spill_used_ = 0;

  // Of the present attempt.
  CURL* curl_ = nullptr;
  curl_slist* headers_ = nullptr;
  Refusal refusal_;
  bool accepted_ = false;
  bool changed_ = false;
  std::int64_t skip_ = 0;
};

Download::Download(Request request) : transfer_(std::make_unique<Transfer>(std::move(request))) {
  transfer_->open();
}

Download::~Download() = default;

std::size_t Download::read(std::span<std::uint8_t> to) { return transfer_->read(to); }

std::string Download::text(std::size_t max_bytes) {
  std::string text;
  std::uint8_t piece[16 << 10];
  while (const std::size_t count = read(piece)) {
    if (text.append(reinterpret_cast<const char*>(piece), count).size() > max_bytes)
      transfer_->fail(fmt::format("the reply has more than {} bytes", max_bytes), EFBIG);
  }
  return text;
}

std::optional<std::uint64_t> Download::object_size() const { return transfer_->size; }
const std::string& Download::version() const { return transfer_->version; }
bool Download::serves_ranges() const { return transfer_->serves_ranges; }

}  // namespace headrace::remote
