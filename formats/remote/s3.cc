#include "formats/remote/s3.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <set>
#include <utility>

#include "base/context.h"
#include "formats/remote/xml.h"
#include "headrace/error.h"

namespace headrace::remote {
namespace {

constexpr std::size_t kMaxPageBytes = 64 << 20;
constexpr int kMaxListings = 16;

std::pair<std::string_view, std::string_view> bucket_and_key(std::string_view url) {
  const std::string_view rest = url.substr(std::string_view("s3://").size());
  const std::string_view bucket = rest.substr(0, rest.find('/'));
  // The URL is not quoted, since what stands there may be a password.
  if (!is_plain_word(bucket)) {
    throw ArgumentError(
        "an S3 URL is s3://BUCKET/KEY, with only letters, digits, dots and dashes in BUCKET. "
        "Credentials go in the AWS variables or a profile.");
  }
  return {bucket, rest.substr(std::min(bucket.size() + 1, rest.size()))};
}

// A message quotes only single words of a reply, since S3's own messages repeat keys and tokens.
std::string word_or_nothing(const std::string& text) {
  return is_plain_word(text) && text.size() <= 64 ? text : "";
}

struct Explanation {
  std::string text;  // Empty if the default message says as much.
  int error_number = EIO;
};

Explanation explain_denial(const Refusal& reply, const std::string& code, const Signing& signing) {
  if (code == "ExpiredToken" || code == "TokenRefreshRequired")
    return {"the credentials have expired. Renew them, or use a credential_process.", EACCES};
  if (code == "RequestTimeTooSkewed")
    return {"this machine's clock is too far from the server's. Set the clock.", EACCES};
  if (code == "InvalidObjectState") return {"the object is archived. Restore it first.", EACCES};
  if (code == "InvalidAccessKeyId" || code == "SignatureDoesNotMatch" || code == "InvalidToken") {
    return {fmt::format("access is denied, since the credentials are wrong ({}). Check them and "
                        "the endpoint.",
                        code),
            EACCES};
  }
  if (signing.key.empty() && (reply.status == 400 || reply.status == 401 || reply.status == 403)) {
    return {
        "access is denied, and no credentials were found. Set AWS_ACCESS_KEY_ID and "
        "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or for this machine's role "
        "HEADRACE_AWS_METADATA=1.",
        EACCES};
  }
  if (reply.status == 403) {
    return {
        "access is denied. The credentials need s3:GetObject and s3:ListBucket; without the "
        "second, a missing object is denied too.",
        EACCES};
  }
  if (code.empty()) return {};
  return {fmt::format("the server refused the request (HTTP {}, {})", reply.status, code)};
}

bool is_misdirected(const Refusal& reply, const std::string& code) {
  return reply.status / 100 == 3 || code == "IllegalLocationConstraintException" ||
         code == "AuthorizationHeaderMalformed";
}

// The bucket's region, if the refusal is about the region and names it. Else empty.
std::string region_named_in(const Refusal& reply) {
  if (!is_misdirected(reply, xml_value(reply.body, "Code")) && reply.status != 400) return {};
  return word_or_nothing(reply.region.empty() ? xml_value(reply.body, "Region") : reply.region);
}

Explanation explain(const Refusal& reply, const Signing& signing) {
  const std::string code = word_or_nothing(xml_value(reply.body, "Code"));
  const std::string region = region_named_in(reply);
  if (!region.empty() && region != signing.region) {
    return {fmt::format("the bucket is in region {0}, not {1}. Set AWS_REGION={0}.", region,
                        signing.region),
            EINVAL};
  }
  if (is_misdirected(reply, code)) {
    return {fmt::format("the bucket is not served here for region {} (HTTP {}). Check AWS_REGION "
                        "and the endpoint; a signed request follows no redirect.",
                        signing.region, reply.status),
            EINVAL};
  }
  if (code == "NoSuchBucket")
    return {"there is no such bucket. Check the name and the endpoint.", ENOENT};
  if (reply.status == 404) return {"there is no such object. Check the key.", ENOENT};
  return explain_denial(reply, code, signing);
}

}  // namespace

std::string S3::bucket_url(std::string_view bucket) const {
  const std::string service = endpoint_.empty() ? "https://" + profile_.aws_host("s3") : endpoint_;
  // AWS's certificate does not cover a bucket with dots, and a host's name has no capitals.
  const bool suits_a_host =
      bucket.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string_view::npos;
  const std::string style = profile_["s3.addressing_style"];
  const bool in_host = style == "virtual" || (style != "path" && endpoint_.empty() && suits_a_host);
  if (!in_host) return fmt::format("{}/{}", service, bucket);
  if (const auto url = with_subdomain(service, bucket)) return *url;
  throw ArgumentError(fmt::format(
      "the bucket '{}' cannot be a part of the endpoint's host name; set addressing_style = path",
      bucket));
}

Request S3::request(std::string_view bucket, const std::string& path_or_query,
                    const std::string& name) const {
  Request request{.url = bucket_url(bucket) + path_or_query, .name = name};
  request.connections = connections_;
  request.sign = [credentials = credentials_, region = region_, name] {
    try {
      Signing signing = credentials->current();
      signing.region = region;
      return signing;
    } catch (const Error&) {
      rethrow_at(name);
    }
  };
  request.explain = [sign = request.sign, name](const Refusal& reply) {
    const auto [text, error_number] = explain(reply, sign());
    if (!text.empty()) throw FileError(name + ": " + text, error_number);
  };
  return request;
}

Request S3::request(std::string_view url) const {
  const auto [bucket, key] = bucket_and_key(url);
  // libcurl would resolve . and .. in the path, and so ask for another object.
  const std::string path = fmt::format("/{}/", key);
  if (path.find("/./") != std::string::npos || path.find("/../") != std::string::npos)
    throw ArgumentError(fmt::format("{}: a key cannot have . or .. between its slashes", url));
  return request(bucket, '/' + percent_encoded(key, /*keep_slashes=*/true), std::string(url));
}

std::vector<std::string> S3::list_once(std::string_view prefix, bool deep) const {
  const auto [bucket, key_prefix] = bucket_and_key(prefix);
  // Older libcurls sign a query as it stands, so its parameters must be in alphabetical order.
  std::string query = "list-type=2";
  if (!deep) query = "delimiter=%2F&" + query;
  if (!key_prefix.empty()) query += "&prefix=" + percent_encoded(key_prefix);

  std::vector<std::string> urls;
  std::set<std::string> tokens;
  std::string continuation;
  for (;;) {
    const std::string page =
        Download(request(bucket, fmt::format("?{}{}", continuation, query), std::string(prefix)))
            .text(kMaxPageBytes);
    for (const std::string& key : xml_values(page, "ListBucketResult/Contents/Key"))
      urls.push_back(fmt::format("s3://{}/{}", bucket, key));
    if (xml_value(page, "ListBucketResult/IsTruncated") == "false") return urls;
    const std::string token = xml_value(page, "ListBucketResult/NextContinuationToken");
    if (token.empty() || !tokens.insert(token).second) {
      throw FileError(
          fmt::format("{}: the reply is not a listing of S3's. Check the endpoint.", prefix),
          EBADMSG);
    }
    continuation = fmt::format("continuation-token={}&", percent_encoded(token));
  }
}

// A listing has no checksum, and one wrong byte could leave a file out. So where TLS does not guard
// a listing, it must come twice alike. A refusal must come twice too, since a damaged continuation
// token may have caused it.
std::vector<std::string> S3::list(std::string_view prefix, bool deep) const {
  require_xml(fmt::format("to list {}", prefix));
  std::set<std::vector<std::string>> seen;
  int refusals = 0;
  for (int attempt = 1; attempt <= kMaxListings; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    try {
      std::vector<std::string> urls = list_once(prefix, deep);
      if (!endpoint_.starts_with("http://") || !seen.insert(urls).second) return urls;
    } catch (const FileError& error) {
      if (attempt == kMaxListings) throw;
      if (error.code() == EBADMSG) continue;
      const bool was_retried = std::chrono::steady_clock::now() - start > std::chrono::seconds(2);
      ++refusals;
      if (was_retried || refusals == 2) throw;
    }
  }
  throw FileError(fmt::format("{}: its listing keeps changing. Wait until all is written.", prefix),
                  EAGAIN);
}

}  // namespace headrace::remote
