#include "formats/remote/client.h"

#include <fnmatch.h>

#include <algorithm>
#include <cerrno>

#include "base/paths.h"
#include "formats/remote/s3.h"
#include "headrace/error.h"

namespace headrace::remote {
namespace {

namespace fs = std::filesystem;

bool is_s3(const fs::path& path) { return path.native().starts_with("s3://"); }
bool is_http(const fs::path& path) {
  return path.native().starts_with("https://") || path.native().starts_with("http://");
}

// Expands only the host and the path, so that no error about the pattern can quote a secret.
std::vector<fs::path> expand_http(const std::string& url) {
  const std::string host_and_path = without_secrets(url).substr(url.find("://") + 3);
  const std::size_t end = std::min(url.find_first_of("?#"), url.size());
  const std::string before = url.substr(0, end - host_and_path.size());
  std::vector<fs::path> urls;
  for (const std::string& name : expand_braces(host_and_path))
    urls.emplace_back(std::string(before).append(name).append(url, end));
  return urls;
}

// The objects that a URL with *, ? or [] matches, in natural order.
std::vector<std::string> matching_objects(const S3& s3, const std::string& pattern) {
  const std::size_t wildcard = pattern.find_first_of("*?[");
  if (wildcard == std::string::npos) return {pattern};
  const bool deep = pattern.find('/', wildcard) != std::string::npos;
  std::vector<std::string> found = s3.list(pattern.substr(0, wildcard), deep);
  if (std::ranges::count(found, pattern) > 0) return {pattern};
  std::erase_if(found, [&](const std::string& url) {
    return url.ends_with('/') ||
           fnmatch(pattern.c_str(), url.c_str(), FNM_PATHNAME | FNM_PERIOD) != 0;
  });
  if (found.empty())
    throw FileError(pattern + ": no object matches this pattern. Check the URL.", ENOENT);
  std::ranges::sort(found, naturally_before);
  return found;
}

}  // namespace

bool is_url(const fs::path& path) { return is_s3(path) || is_http(path); }

std::string shown(const fs::path& path) {
  const std::string& text = path.native();
  if (text.find("://") == std::string::npos) return text;
  if (!is_s3(path)) return without_secrets(text);
  // In an S3 key, ? and # are ordinary characters.
  const std::size_t key = std::min(text.find('/', text.find("://") + 3), text.size());
  return without_secrets(text.substr(0, key)) + text.substr(key);
}

const S3& Client::s3() {
  if (!s3_) s3_ = std::make_shared<S3>();
  return *s3_;
}

Request Client::request(const fs::path& url) {
  if (is_s3(url)) return s3().request(url.native());
  return {.url = url, .name = shown(url), .connections = connections_};
}

std::vector<fs::path> Client::expand(const fs::path& pattern) {
  if (is_http(pattern)) return expand_http(pattern);
  if (is_s3(pattern)) {
    std::vector<fs::path> urls;
    for (const std::string& name : expand_braces(pattern.native())) {
      for (std::string& url : matching_objects(s3(), name)) urls.emplace_back(std::move(url));
    }
    return urls;
  }
  std::error_code ignored;
  if (pattern.native().find("://") != std::string::npos && !fs::exists(pattern, ignored)) {
    throw ArgumentError(shown(pattern) +
                        ": a URL starts with s3://, https:// or http://. For another store, use "
                        "s3:// and set AWS_ENDPOINT_URL.");
  }
  return expand_pattern(pattern);
}

bool Client::is_folder(const fs::path& url) {
  const std::string& text = url.native();
  if (!is_s3(url)) return false;
  if (text.ends_with('/') || std::ranges::count(text, '/') == 2) return true;
  Request probe = request(url);
  probe.length = 1;
  try {
    const Download found(probe);
    return false;
  } catch (const FileError& error) {
    // Some stores deny what they do not have.
    if ((error.code() != ENOENT && error.code() != EACCES) || list(url).empty()) throw;
    return true;
  }
}

std::vector<fs::path> Client::list(const fs::path& folder) {
  const std::vector<std::string> urls = s3().list((folder / "").native(), /*deep=*/false);
  return {urls.begin(), urls.end()};
}

}  // namespace headrace::remote
