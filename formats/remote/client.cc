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

// Only the host and the path, so that no error about the pattern can quote a secret.
std::vector<fs::path> expand_http(const std::string& url) {
  const std::size_t end = std::min(url.find_first_of("?#"), url.size());
  const std::size_t scheme = url.find("://") + 3;
  const std::size_t start = end - (without_secrets(url).size() - scheme);
  std::vector<fs::path> urls;
  for (const std::string& name : expand_braces(url.substr(start, end - start)))
    urls.emplace_back(url.substr(0, start).append(name).append(url, end));
  return urls;
}

}  // namespace

bool is_url(const fs::path& path) { return is_s3(path) || is_http(path); }

// In an S3 key, ? and # are ordinary characters.
std::string shown(const fs::path& path) {
  const std::string& text = path.native();
  if (!is_s3(path)) return text.find("://") == std::string::npos ? text : without_secrets(text);
  const std::size_t key = std::min(text.find('/', 5), text.size());
  return without_secrets(text.substr(0, key)) + text.substr(key);
}

const S3& Client::s3() {
  if (!s3_) s3_ = std::make_shared<S3>();
  return *s3_;
}

Request Client::request(const fs::path& url) {
  return is_s3(url) ? s3().request(url.native()) : Request{.url = url, .name = shown(url)};
}

std::vector<fs::path> Client::expand(const fs::path& pattern) {
  if (is_http(pattern)) return expand_http(pattern);
  if (std::error_code ignored; !is_s3(pattern)) {
    if (pattern.native().find("://") == std::string::npos || fs::exists(pattern, ignored))
      return expand_pattern(pattern);
    throw ArgumentError(shown(pattern) +
                        ": a URL starts with s3://, https:// or http://. For another store, use "
                        "s3:// and set AWS_ENDPOINT_URL.");
  }
  std::vector<fs::path> urls;
  for (const std::string& name : expand_braces(pattern.native())) {
    const std::size_t wildcard = name.find_first_of("*?[");
    if (wildcard == std::string::npos) {
      urls.emplace_back(name);
      continue;
    }
    std::vector<std::string> found =
        s3().list(name.substr(0, wildcard), name.find('/', wildcard) != std::string::npos);
    if (std::ranges::count(found, name) > 0) found = {name};
    std::erase_if(found, [&](const std::string& url) {
      return url != name && (url.ends_with('/') ||
                             fnmatch(name.c_str(), url.c_str(), FNM_PATHNAME | FNM_PERIOD) != 0);
    });
    if (found.empty())
      throw FileError(name + ": no object matches this pattern. Check the URL.", ENOENT);
    std::ranges::sort(found, naturally_before);
    urls.insert(urls.end(), found.begin(), found.end());
  }
  return urls;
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
