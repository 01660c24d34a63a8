#include "formats/remote/s3.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <set>

#include "base/context.h"
#include "formats/remote/xml.h"
#include "headrace/error.h"

namespace headrace::remote {
namespace {

constexpr std::size_t kMaxPageBytes = 64 << 20;
constexpr int kListings = 16;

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

// Of the reply only single words are quoted, since S3's messages repeat keys and tokens.
void explain(const Refusal& reply, const std::string& name, const Signing& signing) {
  const auto word = [](const std::string& text) {
    return is_plain_word(text) && text.size() <= 64 ? text : "";
  };
  const auto fail = [&](std::string_view fault, int error) {
    throw FileError(fmt::format("{}: {}", name, fault), error);
  };
  const std::string code = word(xml_value(reply.body, "Code"));
  const std::string region =
      word(reply.region.empty() ? xml_value(reply.body, "Region") : reply.region);
  const bool misdirected = reply.status == 301 || reply.status == 307 ||
                           code == "IllegalLocationConstraintException" ||
                           code == "AuthorizationHeaderMalformed";
  if (!region.empty() && region != signing.region && (misdirected || reply.status == 400)) {
    fail(fmt::format("the bucket is in region {0}, not {1}. Set AWS_REGION={0}.", region,
                     signing.region),
         EINVAL);
  }
  if (misdirected || reply.status / 100 == 3) {
    fail(fmt::format("the bucket is not served here for region {} (HTTP {}). Check AWS_REGION and "
                     "the endpoint; a signed request follows no redirect.",
                     signing.region, reply.status),
         EINVAL);
  }
  if (code == "NoSuchBucket")
    fail("there is no such bucket. Check the name and the endpoint.", ENOENT);
  if (reply.status == 404) fail("there is no such object. Check the key.", ENOENT);
  if (code == "ExpiredToken" || code == "TokenRefreshRequired")
    fail("the credentials have expired. Renew them, or use a credential_process.", EACCES);
  if (code == "RequestTimeTooSkewed")
    fail("this machine's clock is too far from the server's. Set it.", EACCES);
  if (code == "InvalidObjectState") fail("the object is archived. Restore it first.", EACCES);
  if (code == "InvalidAccessKeyId" || code == "SignatureDoesNotMatch" || code == "InvalidToken") {
    fail(fmt::format("access is denied, since the credentials are wrong ({}). Check them and the "
                     "endpoint.",
                     code),
         EACCES);
  }
  if (signing.key.empty() && (reply.status == 400 || reply.status == 401 || reply.status == 403)) {
    fail(
        "access is denied, and no credentials were found. Set AWS_ACCESS_KEY_ID and "
        "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or for this machine's role "
        "HEADRACE_AWS_METADATA=1.",
        EACCES);
  }
  if (reply.status == 403) {
    fail(
        "access is denied. The credentials need s3:GetObject and s3:ListBucket; without the "
        "second, a missing object is denied too.",
        EACCES);
  }
  if (!code.empty())
    fail(fmt::format("the server refused the request (HTTP {}, {})", reply.status, code), EIO);
}

}  // namespace

Request S3::request(std::string_view bucket, const std::string& rest,
                    const std::string& name) const {
  // AWS's certificate does not cover a bucket with dots, and a host's name has no capitals.
  const std::string style = profile_["s3.addressing_style"];
  const bool in_host =
      style == "virtual" ||
      (style != "path" && endpoint_.empty() &&
       bucket.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string_view::npos);
  std::string url = endpoint_.empty() ? "https://" + profile_.aws_host("s3") : endpoint_;
  url.insert(in_host ? url.find("://") + 3 : url.size(),
             in_host ? fmt::format("{}.", bucket) : fmt::format("/{}", bucket));
  if (in_host && rest.starts_with('?')) url += '/';

  const auto sign = [credentials = credentials_, region = region_, name] {
    try {
      Signing signing = credentials->current();
      signing.region = region;
      return signing;
    } catch (const Error&) {
      rethrow_at(name);
    }
  };
  return {.url = url + rest, .name = name, .sign = sign, .explain = [=](const Refusal& reply) {
            explain(reply, name, sign());
          }};
}

Request S3::request(std::string_view url) const {
  const auto [bucket, key] = bucket_and_key(url);
  // libcurl would resolve them, and so ask for another object.
  const std::string path = fmt::format("/{}/", key);
  if (path.find("/./") != std::string::npos || path.find("/../") != std::string::npos)
    throw ArgumentError(fmt::format("{}: a key cannot have . or .. between its slashes", url));
  return request(bucket, '/' + percent_encoded(key, /*keep_slashes=*/true), std::string(url));
}

// Older libcurls sign a query as it stands, so its parameters are in order.
std::vector<std::string> S3::list_once(std::string_view prefix, bool deep) const {
  const auto [bucket, start] = bucket_and_key(prefix);
  const std::string query = fmt::format("{}list-type=2{}{}", deep ? "" : "delimiter=%2F&",
                                        start.empty() ? "" : "&prefix=", percent_encoded(start));
  std::vector<std::string> urls;
  std::set<std::string> tokens;
  for (std::string resume;;) {
    const std::string page =
        Download(request(bucket, fmt::format("?{}{}", resume, query), std::string(prefix)))
            .text(kMaxPageBytes);
    for (const std::string& key : xml_values(page, "Key"))
      urls.push_back(fmt::format("s3://{}/{}", bucket, key));
    const std::string truncated = xml_value(page, "IsTruncated");
    const std::string token = xml_value(page, "NextContinuationToken");
    const bool whole = page.find("</ListBucketResult>") != std::string::npos;
    if (whole && truncated == "false") return urls;
    if (!whole || token.empty() || !tokens.insert(token).second) {
      throw FileError(
          fmt::format("{}: the reply is not a listing of S3's. Check the endpoint.", prefix),
          EBADMSG);
    }
    resume = fmt::format("continuation-token={}&", percent_encoded(token));
  }
}

// A listing has no checksum, and one wrong byte could leave a file out. So where TLS does not guard
// it, it counts once it has come twice. So does a refusal, which a wrong token may have caused.
std::vector<std::string> S3::list(std::string_view prefix, bool deep) const {
  std::set<std::vector<std::string>> seen;
  for (int attempt = 1, refusals = 0; attempt <= kListings; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    try {
      std::vector<std::string> urls = list_once(prefix, deep);
      if (!endpoint_.starts_with("http://") || !seen.insert(urls).second) return urls;
    } catch (const FileError& error) {
      const bool was_patient = std::chrono::steady_clock::now() - start > std::chrono::seconds(2);
      if (attempt == kListings || (error.code() != EBADMSG && (was_patient || ++refusals == 2)))
        throw;
    }
  }
  throw FileError(fmt::format("{}: its listing keeps changing. Wait until all is written.", prefix),
                  EAGAIN);
}

}  // namespace headrace::remote
